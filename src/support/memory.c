#include "support/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *must(void *memory)
{
    if (!memory) {
        fputs("memtally: out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

void *must_allocate(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size));
}

void *must_grow(void *array, size_t count, size_t size)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if ((count & (count - 1)) == 0) {
        array = must(reallocarray(array, count ? 2 * count : 1, size));
    }
    memset((char *)array + count * size, 0, size);
    return array;
}

char *must_vformat(const char *format, va_list arguments)
{
    char *text;
    int length = vasprintf(&text, format, arguments);
    return must(length < 0 ? NULL : text);
}

char *must_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    return text;
}
