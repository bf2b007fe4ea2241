/* Finds the real allocator. The first call may come before any constructor has run. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "capture/heap/heap.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): these are parameter and argument lists */
#define FIRST_CALL(result, name, parameters, arguments)                                            \
    static result first_##name parameters                                                          \
    {                                                                                              \
        *(void **)&heap_next.name = find(#name);                                                   \
        return heap_next.name arguments;                                                           \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * Not dlsym, which starts by freeing the state of an earlier failure: the call may have come from
 * dlerror, in the middle of using that.
 */
static void *find(const char *name)
{
    int saved_errno = errno;
    void *function = objects_symbol_after_us(name);
    errno = saved_errno;
    return function;
}

FIRST_CALL(void *, malloc, (size_t bytes), (bytes))
FIRST_CALL(void *, calloc, (size_t count, size_t bytes), (count, bytes))
FIRST_CALL(void *, realloc, (void *block, size_t bytes), (block, bytes))
FIRST_CALL(int, posix_memalign, (void **block, size_t align, size_t bytes), (block, align, bytes))
FIRST_CALL(void *, aligned_alloc, (size_t align, size_t bytes), (align, bytes))
FIRST_CALL(void *, memalign, (size_t align, size_t bytes), (align, bytes))
FIRST_CALL(void *, valloc, (size_t bytes), (bytes))
FIRST_CALL(void *, pvalloc, (size_t bytes), (bytes))
FIRST_CALL(void *, mmap, (void *at, size_t bytes, int protection, int flags, int file, off_t from),
           (at, bytes, protection, flags, file, from))
FIRST_CALL(int, munmap, (void *at, size_t bytes), (at, bytes))

static void first_free(void *block)
{
    *(void **)&heap_next.free = find("free");
    heap_next.free(block);
}

static void *first_mremap(void *at, size_t bytes, size_t new_bytes, int flags, void *new_at)
{
    *(void **)&heap_next.mremap = find("mremap");
    return heap_next.mremap(at, bytes, new_bytes, flags, new_at);
}

RECORD_HOT_DATA struct heap_functions heap_next = {
    first_malloc,         first_free,
    first_calloc,         first_realloc,
    first_posix_memalign, first_aligned_alloc,
    first_memalign,       first_valloc,
    first_pvalloc,        first_mmap,
    first_munmap,         (void *(*)(void *, size_t, size_t, int, ...))(void *)first_mremap,
};
