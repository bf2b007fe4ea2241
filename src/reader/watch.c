#include "reader/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/linux/cgroup.h"
#include "os/linux/proc.h"
#include "support/memory.h"
#include "watch/kernel_log.h"
#include "watch/reaped.h"

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')
#define MOST_BYTES (UINT64_C(1) << 60)
/* Twice the longest time between two of the supervisor's rounds. */
#define LONGEST_WAIT_MS 2000
#define LONGEST_SILENCE_NS (LONGEST_WAIT_MS * UINT64_C(1000000))

/* Copies the one of two that counts, again if a live writer has moved on meanwhile. */
static void copy_published(void *to, const void *copies, const format_u32 *turn, size_t size)
{
    for (int attempt = 0; attempt < 8; attempt++) {
        uint32_t before = *turn;
        memcpy(to, (const char *)copies + (before & 1) * size, size);
        atomic_thread_fence(memory_order_acquire);
        if (*turn == before) {
            return;
        }
    }
}

#define COPY_PUBLISHED(to, owner, name)                                                            \
    copy_published(&(to)->name, (owner)->name, &(owner)->name##_turn, sizeof *(owner)->name)

static void check_sample(struct watch_sample *sample)
{
    const struct format_resident *resident = &sample->resident;
    if ((resident->anonymous_bytes | resident->file_bytes | resident->shared_bytes |
         sample->array_bytes | sample->heap_bytes | sample->resident_array_bytes |
         sample->resident_heap_bytes) >= MOST_BYTES) {
        *sample = (struct watch_sample){0};
    }
}

static void check_process(struct reader_watched *process)
{
    struct watch_ending *ending = &process->ending;
    if (ending->how > WATCH_GONE || ending->code > UINT8_MAX ||
        (ending->how == WATCH_SIGNALLED && !ending->code)) {
        ending->how = WATCH_GONE;
    }
    TERMINATE(ending->limit.where);
    TERMINATE(process->before_failure_limit.where);
    TERMINATE(process->title);
    TERMINATE(process->record);
    check_sample(&process->last);
    check_sample(&process->peak);
    check_sample(&process->before_failure);
    if (process->series.count > WATCH_SERIES_POINTS) {
        process->series.count = 0;
    }
    if (process->files.count > WATCH_MAX_FILES) {
        process->files.count = 0;
    }
    for (uint32_t at = 0; at < process->files.count; at++) {
        TERMINATE(process->files.files[at].path);
    }
}

static void add_process(struct reader_watch *watch, const struct watch_header *header,
                        const struct watch_process *entry)
{
    struct reader_watched process = {.serial = entry->serial};
    process.pid = entry->pid;
    process.parent_pid = entry->parent_pid;
    process.start_ticks = entry->start_ticks;
    process.first_seen_ns = entry->first_seen_ns;
    process.flags = entry->flags;
    memcpy(&process.ending, &entry->ending, sizeof process.ending);
    process.before_failure_limit = entry->before_failure_limit;
    process.retired_peak_bytes = entry->retired_peak_bytes;
    memcpy(process.title, entry->title, sizeof process.title);
    memcpy(process.record, entry->record, sizeof process.record);
    memcpy(process.gpus, entry->gpus, sizeof process.gpus);
    COPY_PUBLISHED(&process, entry, last);
    COPY_PUBLISHED(&process, entry, peak);
    COPY_PUBLISHED(&process, entry, before_failure);
    COPY_PUBLISHED(&process, entry, series);
    COPY_PUBLISHED(&process, entry, files);
    /* Parents go on reporting when the supervisor is no more. */
    struct watch_reaped reaped;
    if (process.ending.how == WATCH_RUNNING && reaped_find(header, entry, &reaped)) {
        process.ending.how = reaped.how;
        process.ending.code = reaped.code;
        process.ending.monotonic_ns = reaped.monotonic_ns;
        process.ending.peak_resident_bytes = reaped.peak_resident_bytes;
    }
    check_process(&process);
    if (process.serial && process.serial == entry->serial) {
        *APPEND(watch->processes, watch->process_count) = process;
    }
}

static void add_point(struct reader_watch *watch, const struct watch_point *point,
                      uint64_t before_ns)
{
    uint64_t after_ns = watch->point_count ? watch->points[watch->point_count - 1].monotonic_ns + 1
                                           : watch->identity.monotonic_ns;
    struct watch_point copy = *point;
    if (copy.monotonic_ns >= after_ns && copy.monotonic_ns < before_ns &&
        copy.resident_bytes < MOST_BYTES) {
        watch->points[watch->point_count++] = copy;
    }
}

static void add_points(struct reader_watch *watch, const struct watch_header *header)
{
    watch->points =
        must_allocate(WATCH_TIMELINE_POINTS + WATCH_RECENT_POINTS, sizeof *watch->points);
    struct {
        struct watch_timeline timeline;
    } copy;
    COPY_PUBLISHED(&copy, header, timeline);
    uint64_t end = header->recent_count;
    /* A live writer is about to overwrite the oldest few. */
    uint64_t kept = WATCH_RECENT_POINTS - 16;
    uint64_t first = end > kept ? end - kept : 0;
    uint64_t recent_from_ns = header->recent[first % WATCH_RECENT_POINTS].monotonic_ns;
    for (uint32_t at = 0; at < copy.timeline.count && at < WATCH_TIMELINE_POINTS; at++) {
        add_point(watch, &copy.timeline.points[at], recent_from_ns);
    }
    for (uint64_t at = first; at < end; at++) {
        add_point(watch, &header->recent[at % WATCH_RECENT_POINTS], INT64_MAX);
    }
}

static int by_serial(const void *left, const void *right)
{
    const struct reader_watched *first = left;
    const struct reader_watched *second = right;
    return (first->serial > second->serial) - (first->serial < second->serial);
}

static struct reader_watch *failure(const char *error, const char *cause)
{
    struct reader_watch *watch = must_allocate(1, sizeof *watch);
    snprintf(watch->error, sizeof watch->error, "%s%s", error, cause);
    return watch;
}

struct reader_watch *reader_watch_parse(const void *data, size_t size)
{
    const struct watch_header *header = data;
    if (size < WATCH_HEADER_BYTES + WATCH_PROCESS_BYTES) {
        return failure("is truncated", "");
    }
    if (memcmp(header->magic, WATCH_MAGIC, sizeof header->magic) != 0 || !header->version) {
        return failure("is corrupt", "");
    }
    if (header->version > WATCH_VERSION) {
        return failure("was written by a newer memtally", "");
    }
    struct reader_watch *watch = must_allocate(1, sizeof *watch);
    watch->flags = header->flags;
    watch->identity = header->identity;
    TERMINATE(watch->identity.boot_id);
    TERMINATE(watch->identity.host);
    TERMINATE(watch->identity.title);
    TERMINATE(watch->identity.directory);
    TERMINATE(watch->identity.device_class);
    watch->heartbeat_ns = header->heartbeat_ns;
    watch->retired_count = header->retired_count;
    watch->retired_peak_bytes = header->retired_peak_bytes;
    watch->retired_with_events = header->retired_with_events;
    watch->cgroup_oom_kills = header->cgroup_oom_kills;
    COPY_PUBLISHED(watch, header, limit);
    TERMINATE(watch->limit.where);
    COPY_PUBLISHED(watch, header, peak);
    add_points(watch, header);
    size_t room = (size - WATCH_HEADER_BYTES) / WATCH_PROCESS_BYTES;
    for (size_t at = 0; at < header->process_count && at < room && at < WATCH_MAX_PROCESSES; at++) {
        add_process(
            watch, header,
            (const void *)((const char *)data + WATCH_HEADER_BYTES + at * WATCH_PROCESS_BYTES));
    }
    if (watch->process_count) {
        qsort(watch->processes, watch->process_count, sizeof *watch->processes, by_serial);
    }
    return watch;
}

static bool is_alive(const struct reader_watched *process)
{
    char stat[1024];
    cgroup_read_process_file("", process->pid, "stat", stat, sizeof stat);
    const char *name_end = strrchr(stat, ')');
    return name_end && proc_stat_field(stat, 22) == process->start_ticks &&
           (name_end[2] != 'Z' || proc_stat_field(stat, 20) > 1);
}

/* The supervisor may have died first, and the system may know what it missed. */
static void ask_system(struct reader_watch *watch)
{
    struct format_identity here = {0};
    os_identify(&here);
    bool is_here = strcmp(here.boot_id, watch->identity.boot_id) == 0 &&
                   here.pid_namespace == watch->identity.pid_namespace;
    bool is_parent = watch->live && !(watch->flags & WATCH_ATTACHED);
    for (size_t at = 0; at < watch->process_count; at++) {
        struct reader_watched *process = &watch->processes[at];
        if (process->ending.how != WATCH_RUNNING) {
            continue;
        }
        /* A live parent is about to say how the command ended. */
        bool awaited = is_parent && process->flags & WATCH_PROCESS_COMMAND;
        process->alive = awaited || (is_here ? is_alive(process) : watch->live);
        if (is_here && !process->alive) {
            process->ending.log = kernel_log_search(process->pid, process->first_seen_ns);
        }
    }
}

static struct reader_watch *read_file(const char *run)
{
    char *path = must_format("%s/" WATCH_FILE_NAME, run);
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int error = errno;
    free(path);
    if (file < 0) {
        return error == ENOENT || error == ENOTDIR ? NULL
                                                   : failure("cannot be opened: ", strerror(error));
    }
    bool live = os_file_in_use(file);
    struct stat facts;
    size_t size = fstat(file, &facts) == 0 ? (size_t)facts.st_size : 0;
    void *data = size ? mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0) : NULL;
    error = errno;
    close(file);
    if (data == MAP_FAILED) {
        return failure("cannot be mapped: ", strerror(error));
    }
    struct reader_watch *watch = reader_watch_parse(data, size);
    munmap(data, size);
    if (!watch->error[0]) {
        watch->live = live;
        ask_system(watch);
    }
    return watch;
}

/*
 * A shell goes on as soon as its command dies, but the supervisor that start() spawned learns of it
 * a round later, and only then writes the evidence. One that has stopped is not worth waiting for.
 */
static bool is_about_to_finish(const struct reader_watch *watch)
{
    if (!watch || !watch->live || !(watch->flags & WATCH_ATTACHED)) {
        return false;
    }
    for (size_t at = 0; at < watch->process_count; at++) {
        if (watch->processes[at].flags & WATCH_PROCESS_COMMAND && watch->processes[at].alive) {
            return false;
        }
    }
    return os_monotonic_ns() - watch->heartbeat_ns < LONGEST_SILENCE_NS;
}

struct reader_watch *reader_watch_open(const char *run)
{
    struct reader_watch *watch = read_file(run);
    for (int waited_ms = 0; waited_ms < LONGEST_WAIT_MS && is_about_to_finish(watch); waited_ms++) {
        reader_watch_free(watch);
        usleep(1000);
        watch = read_file(run);
    }
    return watch;
}

void reader_watch_free(struct reader_watch *watch)
{
    if (watch) {
        free(watch->points);
        free(watch->processes);
        free(watch);
    }
}
