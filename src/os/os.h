/*
 * All that libmemtally needs from a platform. Each platform implements it in its own folder.
 *
 * These run inside allocator hooks and under the record's lock, so none may call malloc or a
 * function that the capture library hooks. They may change errno; callers restore it.
 */
#ifndef MEMTALLY_OS_H
#define MEMTALLY_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "record/format.h"

enum { OS_PATH_BYTES = 4096 };

/* Zeroed private memory, or NULL. */
void *os_allocate(size_t bytes);
/* Releases memory from any function here. */
void os_release(void *memory, size_t bytes);
/* A forked child does not get this memory at all, where the platform can arrange that. */
void os_withhold_from_children(void *memory, size_t bytes);
/* A forked child sees zeros here, even after a fork that runs no handlers, where it can. */
void os_wipe_in_children(void *memory, size_t bytes);
void os_after_fork_in_child(void (*handler)(void));

/* Names a file without holding a descriptor, which the program might close or count. */
struct os_file {
    char path[OS_PATH_BYTES];
    uint64_t device;
    uint64_t inode;
};

/*
 * Creates `file->path`, private to the user, with `bytes` of disk reserved, and maps it shared.
 * `fill` runs before the file gets its name, so nobody sees it half made. The file is in use, for
 * os_file_in_use, until that mapping goes. Returns NULL and sets errno on failure.
 */
void *os_file_create(struct os_file *file, size_t bytes, void (*fill)(void *memory, void *context),
                     void *context);
/* Reserves and maps more of the file. Returns NULL and sets errno on failure. */
void *os_file_extend(const struct os_file *file, uint64_t offset, size_t bytes);
/* Creates an empty private file, which needs no free disk blocks. */
void os_file_touch(const char *path);
/* Whether the process that created the file, open as `descriptor`, still has it mapped. */
bool os_file_in_use(int descriptor);

/* A static description of an errno value. */
const char *os_error_text(int error);

uint64_t os_monotonic_ns(void);
uint64_t os_wall_ns(void);
/* Lets other threads run; `attempt` counts how often the caller has already waited. */
void os_back_off(unsigned attempt);

/*
 * os_thread_fence acts as a full memory fence on every thread of the process. It is called only if
 * os_prepare_thread_fence returned true, which a platform with no such fence does not.
 */
bool os_prepare_thread_fence(void);
void os_thread_fence(void);

/* Differs between the threads that are alive, on platforms that have a thread fence. */
static inline const void *os_thread(void)
{
#if defined(__linux__)
    return __builtin_thread_pointer();
#else
    return NULL;
#endif
}

uint32_t os_process_id(void);
/* Fills in all but the title, for this process. */
void os_identify(struct format_identity *identity);
/* Copies this process's arguments, each ending in a zero byte. Returns the bytes copied. */
size_t os_arguments(char *buffer, size_t size);
/* This process's resident memory. */
struct format_resident os_resident(void);

#endif
