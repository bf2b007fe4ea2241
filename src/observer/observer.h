/*
 * The observer's writer: what its files share. Unless a comment says otherwise, every function
 * needs the record's lock, and none calls malloc.
 */
#ifndef MEMTALLY_OBSERVER_H
#define MEMTALLY_OBSERVER_H

#include <string.h>

#include "observer/arenas.h"
#include "observer/clock.h"
#include "observer/figures.h"
#include "observer/owners.h"
#include "observer/settings.h"
#include "process/process.h"

enum { OBSERVER_SEGMENTS = 11, OBSERVER_SUMS = RECORD_SUM_NONE, RECENT_FAILURE_BITS = 6 };

/* What the writer keeps in a span's cell. */
struct span_state {
    struct observer_cell *older;
    struct observer_cell *newer;
    struct observer_cell *load;
    const void *thread;
    /* The most bytes while this was the newest open span, and in newer ones that have ended. */
    uint64_t high_water[OBSERVER_SUMS];
    uint64_t first_record_event;
    int64_t resident_peak_bytes;
};

/* What it keeps in a load's cell. */
struct load_state {
    /* Open spans, and one for the memtally_model. */
    uint64_t holders;
    int64_t finished_executions;
    /* Tracked bytes after warming up. */
    uint64_t warm_bytes;
    struct owners_share share;
    struct arena_trend arena;
};

struct __attribute__((may_alias)) cell_state {
    uint64_t number;
    struct observer_cell *next_free;
    union {
        struct span_state span;
        struct load_state load;
    };
};

/* A queue slot in brief, so that searching the queue touches few cache lines. */
struct queue_entry {
    uint64_t born; /* 0 for no event */
    uint64_t merge_key;
    uint8_t rank;
    bool being_written;
};

struct observer_reading {
    int64_t remaining_bytes;
    int64_t resident_bytes;
    int64_t resident_peak_bytes;
    struct os_memory_trace trace;
};

struct observer {
    struct record *record;
    struct observer_section *section;
    struct observer_settings *settings;
    struct observer_clock clock;
    struct observer_reading reading;
    /* The reading is stale from this time on, or once tracked bytes reach this. */
    uint64_t stale_at_ns;
    uint64_t stale_at_bytes;
    /* A span of this length or more enters the history, in this place. */
    uint64_t history_least_ns;
    unsigned history_place;
    uint64_t serial;
    struct observer_cell *free_cells;
    struct observer_cell *newest_span;
    /* The record's last event when the high water was taken. */
    uint64_t folded_record_event;
    /* Of all models. */
    int64_t executions;
    /* That count at the last load's first compile, or MEMTALLY_UNKNOWN after an unload. */
    int64_t last_load_at;
    struct owners_log owners;
    /* A phase is sampled when a draw is below this. */
    uint64_t phase_threshold;
    /* Two streams, so that a seed repeats the choices and not the ids. */
    uint64_t choices;
    uint64_t ids;
    uint64_t commit;
    unsigned losses_copy;
    unsigned labels_copy;
    unsigned row_count;
    unsigned queue_length;
    unsigned spare_slot;
    unsigned segment_count;
    unsigned unused_cell;
    struct observer_cell *segments[OBSERVER_SEGMENTS];
    uint64_t recent_failures[1 << RECENT_FAILURE_BITS];
    struct queue_entry entries[OBSERVER_QUEUE_SLOTS];
};

struct memtally_model {
    /* `cell` is good only in the record with this id. */
    uint64_t process_id;
    struct observer_cell *cell;
    char name[OBSERVER_NAME_BYTES];
};

/* ---- observer.c ---- */

/* Unlocks the record and returns NULL when there is no room. */
struct observer *observer_open(struct record *record);

/* Takes the lock. Returns NULL, with a memtally_error and no lock, if that cannot be done. */
static inline struct observer *observer_lock(int *error)
{
    struct record *record = process_lock();
    *error = record ? MEMTALLY_ERROR_NO_MEMORY : MEMTALLY_ERROR_NOT_STARTED;
    return !record ? NULL : record->observer ? record->observer : observer_open(record);
}

/* Takes the lock, unless there is no observer yet. */
static inline struct observer *observer_lock_if_open(void)
{
    struct record *record = process_lock_if_open();
    if (record && !record->observer) {
        process_unlock(record);
        return NULL;
    }
    return record ? record->observer : NULL;
}

static inline void observer_unlock(struct observer *observer)
{
    process_unlock(observer->record);
}

/* Claims something for the next change. The stamp must land before the fields do. */
static inline void observer_stamp(const struct observer *observer, format_u64 *stamp)
{
    atomic_store_explicit(stamp, observer->commit + 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
}

static inline void observer_commit(struct observer *observer)
{
    atomic_store_explicit(&observer->section->header.commit, ++observer->commit,
                          memory_order_release);
}

/* SplitMix64. */
static inline uint64_t observer_draw(uint64_t *stream)
{
    uint64_t value = *stream += HASH_MULTIPLIER;
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

static inline int64_t observer_sum(const struct observer *observer, enum record_sum_kind kind)
{
    return (int64_t)atomic_load_explicit(&observer->record->sums[kind].bytes, memory_order_relaxed);
}

static inline uint64_t observer_tracked_bytes(const struct observer *observer)
{
    return (uint64_t)observer_sum(observer, RECORD_SUM_ARRAYS) +
           (uint64_t)observer_sum(observer, RECORD_SUM_BLOCKS);
}

/* Copies as many whole UTF-8 characters as fit. NULL gives an empty string. */
static inline void observer_copy_text(char *buffer, size_t size, const char *text)
{
    size_t length = text ? strnlen(text, size - 1) : 0;
    while (length && length + 4 > size - 1 && (text[length] & 0xC0) == 0x80) {
        length--;
    }
    if (length) {
        memcpy(buffer, text, length);
    }
    buffer[length] = '\0';
}

/* ---- cells.c ---- */

/* A key is a set bit 62, a serial number, a segment and an index into that. */
enum { CELL_INDEX_BITS = 16, CELL_NUMBER_BITS = 20, CELL_SERIAL_BITS = 42 };

static inline struct cell_state *cell_state(struct observer_cell *cell)
{
    return (struct cell_state *)cell->writer;
}

static inline uint64_t cell_key(const struct observer_cell *cell)
{
    return atomic_load_explicit(&cell->key, memory_order_relaxed);
}

static inline size_t cells_in_segment(uint64_t segment)
{
    return (size_t)OBSERVER_FIRST_CELLS << (segment ? segment - 1 : 0);
}

struct observer_cell *cell_take_unused(struct observer *observer);

/* NULL at the limit. */
static inline struct observer_cell *cell_take(struct observer *observer)
{
    struct observer_cell *cell = observer->free_cells;
    if (!cell) {
        return cell_take_unused(observer);
    }
    observer->free_cells = cell_state(cell)->next_free;
    return cell;
}

static inline uint64_t cell_publish(struct observer *observer, struct observer_cell *cell)
{
    uint64_t serial = ++observer->serial & ((UINT64_C(1) << CELL_SERIAL_BITS) - 1);
    uint64_t key = UINT64_C(1) << 62 | serial << CELL_NUMBER_BITS | cell_state(cell)->number;
    atomic_store_explicit(&cell->key, key, memory_order_release);
    return key;
}

/* The key must be gone before the next user's fields arrive. */
static inline void cell_free(struct observer *observer, struct observer_cell *cell)
{
    atomic_store_explicit(&cell->key, 0, memory_order_release);
    atomic_thread_fence(memory_order_release);
    cell_state(cell)->next_free = observer->free_cells;
    observer->free_cells = cell;
}

/* The open span with that key, or NULL. Any number is safe to ask for. */
static inline struct observer_cell *cell_find_span(const struct observer *observer, int64_t key)
{
    uint64_t segment = ((uint64_t)key & ((1 << CELL_NUMBER_BITS) - 1)) >> CELL_INDEX_BITS;
    uint64_t index = (uint64_t)key & ((1 << CELL_INDEX_BITS) - 1);
    if (key <= 0 || segment >= observer->segment_count || index >= cells_in_segment(segment)) {
        return NULL;
    }
    struct observer_cell *cell = &observer->segments[segment][index];
    return cell_key(cell) == (uint64_t)key && cell->kind != OBSERVER_CELL_LOAD ? cell : NULL;
}

/* ---- readings.c ---- */

static inline bool reading_is_stale(const struct observer *observer, uint64_t now_ns)
{
    return now_ns >= observer->stale_at_ns ||
           observer_tracked_bytes(observer) >= observer->stale_at_bytes;
}

/* An unknown figure is never under pressure: unsigned, it is huge. */
static inline bool is_under_pressure(const struct observer *observer, int64_t remaining_bytes)
{
    return (uint64_t)remaining_bytes < (uint64_t)observer->settings->pressure_bytes;
}

/*
 * Reads the remaining and resident memory, and lets go of the lock meanwhile. Returns the
 * observer, locked again, or NULL if recording has stopped. Unless the reading is for an event,
 * the last one is kept if the system says that it still holds.
 */
struct observer *reading_refresh(struct observer *observer, bool for_event);

/* ---- loads.c ---- */

/* Gives the model a cell in this record, as a new load. NULL at the limit. */
struct observer_cell *load_attach(struct observer *observer, struct memtally_model *model);
void load_count_compile(struct observer *observer, struct observer_cell *load);
/* Call when the last holder lets go. */
void load_retire(struct observer *observer, struct observer_cell *load);

/* ---- history.c ---- */

static inline bool is_for_history(const struct observer *observer, const struct observer_cell *cell,
                                  uint64_t now_ns)
{
    return now_ns >= cell->span.began_ns + observer->history_least_ns;
}

void history_add(struct observer *observer, const struct memtally_event *event, uint64_t began_ns);

/* ---- queue.c ---- */

/* Writes an event as part of the next change, which the caller commits. Once for each change. */
void queue_stage(struct observer *observer, const struct memtally_event *event, uint64_t merge_key,
                 uint64_t merges_until_ns);
/* How many events are neither taken nor shipped. */
unsigned queue_backlog(const struct observer *observer);
/* Queues a loss event, with the id, time and labels of `event`, and commits. */
void queue_tell_of_losses(struct observer *observer, struct memtally_event event, uint64_t count);
/* The queued event that a repeat may still be merged into, or NULL. */
struct memtally_event *queue_find_mergeable(struct observer *observer, uint64_t merge_key,
                                            uint64_t now_ns);
/*
 * Copies the oldest event that is neither taken nor being written, and returns a ticket for it, or
 * 0 if there is none. queue_settle takes the ticket and says whether the event is now taken.
 */
uint64_t queue_borrow(struct observer *observer, struct memtally_event *event);
void queue_settle(struct observer *observer, uint64_t ticket, bool taken);

/* ---- observer.c ---- */

/* The labels in force, and an event of this process that bears them and the present time. */
struct memtally_event observer_new_event(const struct observer *observer);

#endif
