/* Events that start and end buffers: the hot path. */
#include <stdio.h>
#include <string.h>

#include "record/internal.h"

static enum record_sum_kind sum_for(const char *device, enum format_kind kind)
{
    if (kind == FORMAT_KIND_ARRAY) {
        return strcmp(device, "host") == 0 ? RECORD_SUM_BLOCKS : RECORD_SUM_ARRAYS;
    }
    bool is_block = kind == FORMAT_KIND_HEAP || kind == FORMAT_KIND_MAPPING;
    return is_block ? RECORD_SUM_BLOCKS : RECORD_SUM_NONE;
}

unsigned record_add_ledger(struct record *record, const char *device, enum format_kind kind)
{
    unsigned number = record->ledger_count++;
    struct format_ledger *ledger = &record->header->ledgers[number];
    snprintf(ledger->device, sizeof ledger->device, "%s", device);
    ledger->kind = kind;
    ledger->pool = (struct format_pool){FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN,
                                        FORMAT_UNKNOWN, FORMAT_UNKNOWN};
    enum record_sum_kind sum = sum_for(device, kind);
    record->ledgers[number] = (struct record_ledger){
        .totals = ledger->totals, .running_sum = &record->sums[sum], .sum = sum};
    atomic_store_explicit(&record->header->ledger_count, number + 1, memory_order_release);
    return number;
}

static inline struct format_slot *find_in(struct format_slot *slot, unsigned ledger,
                                          uint64_t address)
{
    while (!RECORD_LIKELY(!slot) && (slot->address != address || slot->ledger != ledger)) {
        slot = slot_next(slot);
    }
    return slot;
}

struct format_slot *record_find(const struct record *record, unsigned ledger, uint64_t address)
{
    return find_in(*index_bucket(&record->index, ledger, address), ledger, address);
}

static inline struct format_slot *unlink_slot(struct record *record, unsigned ledger,
                                              uint64_t address)
{
    struct format_slot **bucket = index_bucket(&record->index, ledger, address);
    struct format_slot *previous = NULL;
    struct format_slot *slot = *bucket;
    while (!RECORD_LIKELY(slot && slot->address == address && slot->ledger == ledger)) {
        if (!slot) {
            return NULL;
        }
        previous = slot;
        slot = slot_next(slot);
    }
    if (previous) {
        previous->writer_next = slot->writer_next;
    } else {
        *bucket = slot_next(slot);
    }
    record->index.count--;
    return slot;
}

static inline struct format_slot *take_slot(struct record *record)
{
    struct format_slot *slot = record->free_slots;
    if (RECORD_LIKELY(slot)) {
        record->free_slots = slot_next(slot);
        return slot;
    }
    if (record->unused_slots == record->unused_slots_end && !slots_grow(record)) {
        return NULL;
    }
    return record->unused_slots++;
}

static inline void fill_slot(struct format_slot *slot, const struct record_buffer *buffer,
                             uint64_t event)
{
    stamp(&slot->born, event);
    atomic_store_explicit(&slot->died, FORMAT_NEVER, memory_order_relaxed);
    slot->address = buffer->address;
    slot->bytes = buffer->bytes;
    slot->site = buffer->site;
    slot->shape = buffer->shape;
    slot->label = buffer->label;
    slot->operation = buffer->operation;
    slot->padding = buffer->padding;
    slot->ledger = buffer->ledger;
    slot->role = buffer->role;
    slot->flags = buffer->flags;
    slot->writer_state = buffer->writer_state;
}

/* `bytes` and `count` wrap around to subtract. Returns the sum that the ledger belongs to. */
static inline uint64_t add_to_totals(struct record *record, unsigned number, uint64_t event,
                                     uint64_t bytes, uint64_t count, uint64_t allocations)
{
    struct record_ledger *ledger = &record->ledgers[number];
    struct record_sum *sum = ledger->running_sum;
    uint64_t live_bytes = ledger->live_bytes += bytes;
    uint64_t live_count = ledger->live_count += count;
    uint64_t all_allocations = ledger->allocations += allocations;
    uint64_t sum_bytes = atomic_load_explicit(&sum->bytes, memory_order_relaxed) + bytes;
    atomic_store_explicit(&sum->bytes, sum_bytes, memory_order_relaxed);

    /* The two copies share an aligned cache line, so one bit tells them apart. */
    struct format_totals *totals = (void *)((uintptr_t)ledger->totals ^ sizeof *totals);
    ledger->totals = totals;
    stamp(&totals->event, event);
    totals->live_bytes = live_bytes;
    totals->live_count = live_count;
    totals->allocations = all_allocations;
    return sum_bytes;
}

/* Commits an event that may set a record: for its size, its ledger's total or the sum. */
RECORD_RARE static void commit_new_high(struct record *record, struct format_slot *slot,
                                        uint64_t event)
{
    struct record_ledger *ledger = &record->ledgers[slot->ledger];
    struct format_ledger *stored = &record->header->ledgers[slot->ledger];
    struct record_sum *sum = &record->sums[ledger->sum];
    uint64_t sum_bytes = atomic_load_explicit(&sum->bytes, memory_order_relaxed);
    if (sum_bytes > sum->high_water) {
        sum->high_water = sum_bytes;
    }

    bool is_ledger_peak = ledger->live_bytes > ledger->peak.bytes;
    if (is_ledger_peak) {
        struct format_peak *peak = &stored->peak[ledger->peak.copy ^= 1];
        stamp(&peak->event, event);
        peak->bytes = ledger->peak.bytes = ledger->live_bytes;
    }
    bool is_sum_peak =
        ledger->sum != RECORD_SUM_NONE && sum_bytes > record->marks[ledger->sum].bytes;
    if (is_sum_peak) {
        struct record_keeper *keeper = &record->marks[ledger->sum];
        struct format_mark *mark = &record->header->marks[ledger->sum][keeper->copy ^= 1];
        stamp(&mark->event, event);
        mark->bytes = keeper->bytes = sum_bytes;
    }
    commit(record, event);

    if (slot->bytes > stored->largest_bytes) {
        stored->largest_bytes = slot->bytes;
    }
    if (record->window.open) {
        window_note_start(record, slot);
    } else {
        ledger->largest_bytes = stored->largest_bytes;
    }
    if (is_ledger_peak) {
        keeper_move(record, &ledger->peak, event);
    }
    if (is_sum_peak) {
        keeper_move(record, &record->marks[ledger->sum], event);
    }
}

static inline void link_slot(struct record *record, struct format_slot **bucket,
                             struct format_slot *slot)
{
    slot_push(bucket, slot);
    if (++record->index.count > record->index.grow_at) {
        index_grow(record);
    }
}

struct format_slot *record_track(struct record *record, const struct record_buffer *buffer)
{
    unsigned number = buffer->ledger;
    struct format_slot **bucket = index_bucket(&record->index, number, buffer->address);
    struct format_slot *stale = find_in(*bucket, number, buffer->address);
    if (stale) {
        /* A copy, so that the caller's can stay in registers. */
        struct record_buffer copy = *buffer;
        return record_replace(record, stale, &copy);
    }
    struct format_slot *slot = take_slot(record);
    if (!slot) {
        return NULL;
    }
    uint64_t event = record->commit + 1;
    fill_slot(slot, buffer, event);
    uint64_t sum_bytes = add_to_totals(record, number, event, buffer->bytes, 1, 1);

    const struct record_ledger *ledger = &record->ledgers[number];
    if (sum_bytes > ledger->running_sum->high_water || ledger->live_bytes > ledger->peak.bytes ||
        buffer->bytes > ledger->largest_bytes) {
        commit_new_high(record, slot, event);
    } else {
        commit(record, event);
    }
    link_slot(record, bucket, slot);
    return slot;
}

const struct format_slot *record_untrack(struct record *record, unsigned ledger, uint64_t address)
{
    struct format_slot *slot = unlink_slot(record, ledger, address);
    if (!slot) {
        return NULL;
    }
    uint64_t event = record->commit + 1;
    atomic_store_explicit(&slot->died, event, memory_order_relaxed);
    add_to_totals(record, ledger, event, -slot->bytes, UINT64_MAX, 0);
    commit(record, event);
    if (slot_born(slot) > record->newest_mark) {
        slot_push(&record->free_slots, slot);
    } else {
        window_note_end(record, slot);
        slot_retire(record, slot);
    }
    return slot;
}

RECORD_RARE struct format_slot *record_replace(struct record *record, struct format_slot *old,
                                               const struct record_buffer *buffer)
{
    unsigned number = old->ledger;
    if (buffer->address != old->address) {
        record_untrack(record, number, buffer->address);
    }
    struct format_slot *slot = take_slot(record);
    if (!slot) {
        record_untrack(record, number, old->address);
        return NULL;
    }
    unlink_slot(record, number, old->address);
    uint64_t event = record->commit + 1;
    fill_slot(slot, buffer, event);
    atomic_store_explicit(&old->died, event, memory_order_relaxed);
    add_to_totals(record, number, event, buffer->bytes - old->bytes, 0, 1);
    window_note_end(record, old);
    commit_new_high(record, slot, event);
    slot_retire(record, old);
    link_slot(record, index_bucket(&record->index, number, buffer->address), slot);
    return slot;
}

void record_move(struct record *record, struct format_slot *slot, uint64_t address)
{
    record_untrack(record, slot->ledger, address);
    unlink_slot(record, slot->ledger, slot->address);
    __atomic_store_n(&slot->address, address, __ATOMIC_RELAXED);
    link_slot(record, index_bucket(&record->index, slot->ledger, address), slot);
}

struct record_buffer record_buffer_of(const struct format_slot *slot)
{
    return (struct record_buffer){
        .address = slot->address,
        .bytes = slot->bytes,
        .site = slot->site,
        .shape = slot->shape,
        .label = slot->label,
        .operation = slot->operation,
        .padding = slot->padding,
        .ledger = slot->ledger,
        .role = slot->role,
        .flags = slot->flags,
        .writer_state = slot->writer_state,
    };
}

void record_set_pool(struct record *record, unsigned ledger, const struct format_pool *pool)
{
    struct format_pool *stored = &record->header->ledgers[ledger].pool;
    if (pool->reserved_bytes != FORMAT_UNKNOWN &&
        (stored->peak_reserved_bytes == FORMAT_UNKNOWN ||
         pool->reserved_bytes > stored->peak_reserved_bytes)) {
        stored->peak_reserved_bytes = pool->reserved_bytes;
    }
    stored->reserved_bytes = pool->reserved_bytes;
    stored->in_use_bytes = pool->in_use_bytes;
    stored->limit_bytes = pool->limit_bytes;
    stored->largest_free_bytes = pool->largest_free_bytes;
}

uint64_t record_take_high_water(struct record *record, enum record_sum_kind kind)
{
    struct record_sum *sum = &record->sums[kind];
    uint64_t high_water = sum->high_water;
    sum->high_water = atomic_load_explicit(&sum->bytes, memory_order_relaxed);
    return high_water;
}
