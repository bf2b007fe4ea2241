/* The ledger of large heap blocks, and the filter that guards it. */
#include "capture/heap/heap.h"
#include "capture/python/python.h"
#include "capture/site.h"

/* A forked child keeps its parent's entries, which only sends a few frees the slow way. */
_Atomic uint16_t heap_tags[HEAP_GRANULES];
static uint32_t block_counts[HEAP_GRANULES];
static uint8_t ledger;

bool heap_blocks_start(void)
{
    int number = process_ledger("host", FORMAT_KIND_HEAP);
    ledger = (uint8_t)number;
    return number >= 0;
}

static void add_tag(const void *block)
{
    uint16_t granule = heap_granule(block);
    uint16_t tag = block_counts[granule]++ ? HEAP_MANY_BLOCKS : heap_tag(block);
    atomic_store_explicit(&heap_tags[granule], tag, memory_order_relaxed);
}

static void remove_tag(const void *block)
{
    if (--block_counts[heap_granule(block)] == 0) {
        atomic_store_explicit(&heap_tags[heap_granule(block)], 0, memory_order_relaxed);
    }
}

/* Gives `buffer` its row, in place of `old` unless that is NULL. */
static void add_block(struct record *record, struct format_slot *old,
                      const struct record_buffer *buffer)
{
    bool is_tagged = record_find(record, ledger, buffer->address);
    if ((old ? record_replace(record, old, buffer) : record_track(record, buffer)) && !is_tagged) {
        add_tag((const void *)buffer->address);
    }
}

void *heap_track(void *block, size_t bytes)
{
    struct record_buffer buffer = {.address = (uintptr_t)block, .bytes = bytes, .ledger = ledger};
    struct record *record = heap_threshold == SIZE_MAX ? NULL : site_lock(&buffer);
    if (record) {
        if (block) {
            add_block(record, NULL, &buffer);
        } else {
            site_mark_failure(record, &buffer);
        }
        capture_unlock(record);
    }
    return block;
}

bool heap_hand_over(struct record *record, const void *block)
{
    bool had_row = heap_may_be_tracked(block) && record_untrack(record, ledger, (uintptr_t)block);
    if (had_row) {
        remove_tag(block);
    }
    return had_row;
}

void heap_take_back(struct record *record, const void *block, size_t bytes, format_ref site)
{
    add_block(record, NULL,
              &(struct record_buffer){(uintptr_t)block, bytes, site, .ledger = ledger});
}

void heap_untrack(const void *block)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        python_notice_exit(record);
        heap_hand_over(record, block);
        capture_unlock(record);
    }
}

/*
 * Another thread may be given a block's address before realloc returns, and a kill may come while
 * it copies. So the row moves to a key that is no block's address, rather than staying or going.
 */
static bool detach(const void *block, uint64_t key)
{
    struct record *record = capture_lock_if_open();
    if (!record) {
        return false;
    }
    struct format_slot *slot = record_find(record, ledger, (uintptr_t)block);
    if (slot) {
        struct record_buffer buffer = record_buffer_of(slot);
        buffer.address = key;
        slot = record_replace(record, slot, &buffer);
        remove_tag(block);
    }
    capture_unlock(record);
    return slot;
}

void *heap_reallocate(void *block, size_t bytes)
{
    struct record_buffer buffer = {.bytes = bytes, .ledger = ledger};
    uint64_t key = (uintptr_t)&buffer | 1;
    uintptr_t old_address = (uintptr_t)block;
    bool detached = heap_may_be_tracked(block) && detach(block, key);
    void *moved = heap_next.realloc(block, bytes);
    if (!detached) {
        return bytes < heap_threshold ? moved : heap_track(moved, bytes);
    }
    struct record *record = site_lock(&buffer);
    struct format_slot *slot = record ? record_find(record, ledger, key) : NULL;
    if (slot && !moved && bytes) {
        struct record_buffer unchanged = record_buffer_of(slot);
        unchanged.address = old_address;
        add_block(record, slot, &unchanged);
        site_mark_failure(record, &buffer);
    } else if (slot && bytes >= heap_threshold) {
        buffer.address = (uintptr_t)moved;
        add_block(record, slot, &buffer);
    } else if (slot) {
        record_untrack(record, ledger, key);
    }
    if (record) {
        capture_unlock(record);
    }
    return moved;
}
