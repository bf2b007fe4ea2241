/* The malloc family. A small request costs one comparison and a jump. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "capture/heap/heap.h"

#define IS_SMALL(bytes) __builtin_expect((bytes) < heap_threshold, 1)

/* NOLINTBEGIN(bugprone-macro-parentheses): these are parameter and argument lists */
#define ALLOCATOR(name, parameters, arguments)                                                     \
    static __attribute__((noinline)) void *large_##name parameters                                 \
    {                                                                                              \
        return heap_track(heap_next.name arguments, bytes);                                        \
    }                                                                                              \
    CAPTURE_EXPORT __attribute__((hot)) void *name parameters                                      \
    {                                                                                              \
        return IS_SMALL(bytes) ? heap_next.name arguments : large_##name arguments;                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

ALLOCATOR(malloc, (size_t bytes), (bytes))
ALLOCATOR(valloc, (size_t bytes), (bytes))
ALLOCATOR(pvalloc, (size_t bytes), (bytes))
ALLOCATOR(memalign, (size_t alignment, size_t bytes), (alignment, bytes))
ALLOCATOR(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))

CAPTURE_EXPORT void *calloc(size_t count, size_t each)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, each, &bytes) || IS_SMALL(bytes)) {
        return heap_next.calloc(count, each);
    }
    return heap_track(heap_next.calloc(count, each), bytes);
}

static __attribute__((noinline)) int large_posix_memalign(void **block, size_t alignment,
                                                          size_t bytes)
{
    int error = heap_next.posix_memalign(block, alignment, bytes);
    if (error != EINVAL) {
        heap_track(error ? NULL : *block, bytes);
    }
    return error;
}

CAPTURE_EXPORT int posix_memalign(void **block, size_t alignment, size_t bytes)
{
    return IS_SMALL(bytes) ? heap_next.posix_memalign(block, alignment, bytes)
                           : large_posix_memalign(block, alignment, bytes);
}

CAPTURE_EXPORT void *realloc(void *block, size_t bytes)
{
    return IS_SMALL(bytes) && !heap_may_be_tracked(block) ? heap_next.realloc(block, bytes)
                                                          : heap_reallocate(block, bytes);
}

/* Some allocators have one of their own, which would not call realloc. */
CAPTURE_EXPORT void *reallocarray(void *block, size_t count, size_t each)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, each, &bytes)) {
        errno = ENOMEM;
        return NULL;
    }
    return realloc(block, bytes);
}

static __attribute__((noinline)) void free_large(void *block)
{
    heap_untrack(block);
    heap_next.free(block);
}

CAPTURE_EXPORT __attribute__((hot)) void free(void *block)
{
    if (heap_may_be_tracked(block)) {
        free_large(block);
    } else {
        heap_next.free(block);
    }
}
