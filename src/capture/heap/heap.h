/* Large heap blocks and mappings. */
#ifndef MEMTALLY_CAPTURE_HEAP_H
#define MEMTALLY_CAPTURE_HEAP_H

#include <sys/types.h>

#include "capture/capture.h"

/* Starts tracking, if this library was preloaded. */
void heap_start(void);

/* Smaller requests pass straight through. It is SIZE_MAX while tracking is off. */
extern size_t heap_threshold;

/* ---- next.c ---- */

/* The functions that ours hide: libc's, or those of the program's own allocator. */
extern struct heap_functions {
    void *(*malloc)(size_t);
    void (*free)(void *);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*valloc)(size_t);
    void *(*pvalloc)(size_t);
    void *(*mmap)(void *, size_t, int, int, int, off_t);
    int (*munmap)(void *, size_t);
    void *(*mremap)(void *, size_t, size_t, int, ...);
} heap_next;

/* ---- blocks.c ---- */

enum { HEAP_GRANULES = 1 << 16, HEAP_MANY_BLOCKS = 0xFFFE };

/*
 * Lets free() dismiss a small block with one load. The entry for 64 KiB of address space is 0, the
 * tag of the one tracked block that starts there, or HEAP_MANY_BLOCKS.
 */
extern _Atomic uint16_t heap_tags[HEAP_GRANULES];

static inline uint16_t heap_granule(const void *block)
{
    return (uint16_t)((uintptr_t)block >> 16);
}

static inline uint16_t heap_tag(const void *block)
{
    return (uint16_t)((uintptr_t)block | 1);
}

static inline bool heap_may_be_tracked(const void *block)
{
    uint16_t tag = atomic_load_explicit(&heap_tags[heap_granule(block)], memory_order_relaxed);
    return __builtin_expect(tag, 0) && (tag == heap_tag(block) || tag == HEAP_MANY_BLOCKS);
}

bool heap_blocks_start(void);
/* Tracks a block or, if it is NULL, notes a failed request. Returns the block. */
void *heap_track(void *block, size_t bytes);
void heap_untrack(const void *block);
void *heap_reallocate(void *block, size_t bytes);
/* With the lock held: ends the row of a block that becomes an array. Returns whether it had one. */
bool heap_hand_over(struct record *record, const void *block);
/* With the lock held: gives that block a row again. */
void heap_take_back(struct record *record, const void *block, size_t bytes, format_ref site);

/* ---- mappings.c ---- */

bool heap_mappings_start(void);
/* FORMAT_SLOT_SHARED or FORMAT_SLOT_FILE_BACKED for a regular file, and otherwise 0. */
uint8_t heap_file_flags(int descriptor);

/* ---- shared.c ---- */

bool heap_shared_start(void);
/* Names a file's pages as an address would, if they all exist already; otherwise 0. */
uint64_t heap_shared_place(const struct record *record, int descriptor, off_t offset, size_t bytes);
/* Returns whether the mapping counts as filled. If it does not, remove it with a place of 0. */
bool heap_shared_add(struct record *record, uint64_t place, uint64_t bytes);
void heap_shared_remove(struct record *record, uint64_t place, uint64_t bytes);

/* ---- allocators.c ---- */

/* Notes whether malloc is some other library's than libc's. */
void heap_find_allocator(void);
/* Whether code belongs to that library, whose mappings hold blocks that are already counted. */
bool heap_is_allocator(const void *code);

#endif
