/* Memory in wasm, which has one thread, no fork and no mapped files. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"

/* The record counts on cache lines being aligned, as they are in a mapping. */
enum { ALIGNMENT = 64 };

/* Nothing hooks malloc here. */
void *os_allocate(size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, ALIGNMENT, bytes) == 0 ? memset(memory, 0, bytes) : NULL;
}

void os_release(void *memory, size_t bytes)
{
    free(memory);
}

void os_withhold_from_children(void *memory, size_t bytes)
{
}

void os_wipe_in_children(void *memory, size_t bytes)
{
}

void os_after_fork_in_child(void (*handler)(void))
{
}

bool os_prepare_thread_fence(void)
{
    return false;
}

void os_thread_fence(void)
{
}

void os_back_off(unsigned attempt)
{
}

void *os_file_create(struct os_file *file, size_t bytes, void (*fill)(void *memory, void *context),
                     void *context)
{
    errno = ENOTSUP;
    return NULL;
}

void *os_file_extend(const struct os_file *file, uint64_t offset, size_t bytes)
{
    errno = ENOTSUP;
    return NULL;
}

void os_file_touch(const char *path)
{
}

const char *os_error_text(int error)
{
    return strerror(error);
}
