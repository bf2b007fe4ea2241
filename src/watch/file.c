/* Creating the run file, and handing out its entries. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "watch/internal.h"

#define ENTRIES_BYTES ((size_t)WATCH_MAX_PROCESSES * WATCH_PROCESS_BYTES)

static const struct watch_ending NO_ENDING = {
    .monotonic_ns = FORMAT_UNKNOWN,
    .peak_resident_bytes = FORMAT_UNKNOWN,
    .cgroup_oom_kills = FORMAT_UNKNOWN,
    .system_oom_kills = FORMAT_UNKNOWN,
    .tree_resident_bytes = FORMAT_UNKNOWN,
    .shm_bytes = FORMAT_UNKNOWN,
    .shm_free_bytes = FORMAT_UNKNOWN,
    .limit = {.remaining_bytes = FORMAT_UNKNOWN, .limit_bytes = FORMAT_UNKNOWN},
};

struct beginning {
    const char *title;
    uint32_t flags;
};

static void fill_header(void *memory, void *context)
{
    const struct beginning *beginning = context;
    struct watch_header *header = memory;
    memcpy(header->magic, WATCH_MAGIC, sizeof header->magic);
    header->version = WATCH_VERSION;
    header->flags = beginning->flags;
    os_identify(&header->identity);
    snprintf(header->identity.title, sizeof header->identity.title, "%s", beginning->title);
    header->heartbeat_ns = header->identity.monotonic_ns;
    header->cgroup_oom_kills = header->system_oom_kills = FORMAT_UNKNOWN;
    file_set_ending(&header->ending, &NO_ENDING);
}

bool file_create(struct supervisor *supervisor, const char *run, const char *title, uint32_t flags)
{
    struct os_file file;
    if (snprintf(file.path, sizeof file.path, "%s/" WATCH_FILE_NAME, run) >= OS_PATH_BYTES) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (access(file.path, F_OK) == 0) {
        errno = EEXIST;
        return false;
    }
    supervisor->header =
        os_file_create(&file, WATCH_HEADER_BYTES, fill_header, &(struct beginning){title, flags});
    if (!supervisor->header) {
        return false;
    }
    /* The mapping runs past the file's end. Each entry gets its disk before it is touched. */
    supervisor->file = open(file.path, O_RDWR | O_CLOEXEC);
    supervisor->entries = mmap(NULL, ENTRIES_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                               supervisor->file, WATCH_HEADER_BYTES);
    if (supervisor->entries == MAP_FAILED ||
        (errno = posix_fallocate(supervisor->file, WATCH_HEADER_BYTES, WATCH_PROCESS_BYTES))) {
        int error = errno;
        file_close(supervisor);
        unlink(file.path);
        errno = error;
        return false;
    }
    return true;
}

struct watch_process *file_take_entry(struct supervisor *supervisor)
{
    struct watch_header *header = supervisor->header;
    size_t at = 0;
    struct watch_process *entry = (struct watch_process *)supervisor->entries;
    while (at < header->process_count && entry->serial) {
        entry = (struct watch_process *)(supervisor->entries + ++at * WATCH_PROCESS_BYTES);
    }
    if (at < header->process_count) {
        memset(entry, 0, sizeof *entry);
    } else if (at < WATCH_MAX_PROCESSES &&
               posix_fallocate(supervisor->file,
                               (off_t)(WATCH_HEADER_BYTES + at * WATCH_PROCESS_BYTES),
                               WATCH_PROCESS_BYTES) == 0) {
        header->process_count++;
    } else {
        header->flags |= WATCH_OVERFLOWED;
        return NULL;
    }
    file_set_ending(&entry->ending, &NO_ENDING);
    return entry;
}

void file_set_ending(struct watch_ending *ending, const struct watch_ending *from)
{
    size_t after_how = offsetof(struct watch_ending, code);
    memcpy((char *)ending + after_how, (const char *)from + after_how, sizeof *ending - after_how);
    ending->how = from->how;
}

void file_close(struct supervisor *supervisor)
{
    if (supervisor->entries != MAP_FAILED) {
        munmap(supervisor->entries, ENTRIES_BYTES);
    }
    close(supervisor->file);
    os_release(supervisor->header, WATCH_HEADER_BYTES);
}
