/* Allocation for the memtally program, which ends with a message if memory runs out. */
#ifndef MEMTALLY_SUPPORT_MEMORY_H
#define MEMTALLY_SUPPORT_MEMORY_H

#include <stdarg.h>
#include <stddef.h>

/* Returns `memory` unless it is NULL. */
__attribute__((returns_nonnull)) void *must(void *memory);
/* A zeroed array. */
__attribute__((returns_nonnull)) void *must_allocate(size_t count, size_t size);
/* Makes room for one more item in an array of `count` that only this function has allocated. */
__attribute__((returns_nonnull)) void *must_grow(void *array, size_t count, size_t size);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *must_format(const char *format, ...);
__attribute__((returns_nonnull, format(printf, 1, 0))) char *must_vformat(const char *format,
                                                                          va_list arguments);

/* Adds a zeroed item to such an array, and gives its address. */
#define APPEND(array, count)                                                                       \
    ((array) = must_grow((array), (count), sizeof *(array)), &(array)[(count)++])

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#endif
