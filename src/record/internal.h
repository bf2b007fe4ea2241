/* What the writer's files share with each other and with nobody else. */
#ifndef MEMTALLY_RECORD_INTERNAL_H
#define MEMTALLY_RECORD_INTERNAL_H

#include "record/record.h"

/*
 * Claims a slot or a copy for `event`. The stamp must land before the fields do, or a kill could
 * leave new fields under an old, committed number.
 */
static inline void stamp(format_u64 *field, uint64_t event)
{
    atomic_store_explicit(field, event, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
}

/* Everything written for `event` must land before the number that makes it count. */
static inline void commit(struct record *record, uint64_t event)
{
    record->commit = event;
    atomic_store_explicit(&record->header->commit, event, memory_order_release);
}

/* A slot is on one list at a time: a bucket's chain, a kept list or the free list. */
static inline struct format_slot *slot_next(const struct format_slot *slot)
{
    return (struct format_slot *)(uintptr_t)slot->writer_next;
}

static inline void slot_push(struct format_slot **list, struct format_slot *slot)
{
    slot->writer_next = (uintptr_t)*list;
    *list = slot;
}

static inline uint64_t slot_born(const struct format_slot *slot)
{
    return atomic_load_explicit(&slot->born, memory_order_relaxed);
}

static inline uint64_t slot_died(const struct format_slot *slot)
{
    return atomic_load_explicit(&slot->died, memory_order_relaxed);
}

static inline struct format_slot **index_bucket(const struct record_index *index, unsigned ledger,
                                                uint64_t address)
{
    return &index->buckets[((address ^ ledger) * HASH_MULTIPLIER) >> index->shift];
}

bool index_open(struct record *record);
void index_grow(struct record *record);
void index_close(struct record *record);

/* Makes `unused_slots` non-empty. */
bool slots_grow(struct record *record);
/* Hands a dead slot to a mark that sees it, or else to the free list. */
void slot_retire(struct record *record, struct format_slot *slot);
/* Call once `event` is committed: the slots that only the old position saw are then freed. */
void keeper_move(struct record *record, struct record_keeper *keeper, uint64_t event);

/* Call after committing any event that starts a slot while the window is open. */
void window_note_start(struct record *record, struct format_slot *slot);
/* Call as a slot ends, unless it was born after `newest_mark`. */
void window_note_end(struct record *record, const struct format_slot *slot);

bool nodes_open(struct record *record);
void nodes_close(struct record *record);

bool memo_open(struct record *record);
void memo_clear(struct record *record);
void memo_close(struct record *record);

#endif
