/* Matching the run's records to its processes, and reading their totals as they change. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "watch/internal.h"

static int compare_names(const void *first, const void *second)
{
    return strcmp(first, second);
}

static void forget(struct records *records, const char *name)
{
    char *const *known = tfind(name, &records->known_names, compare_names);
    if (known) {
        char *copy = *known;
        tdelete(name, &records->known_names, compare_names);
        free(copy);
    }
}

void records_delete(struct records *records, const char *name)
{
    if (*name && unlinkat(records->folder, name, 0) == 0) {
        forget(records, name);
    }
}

static void unmap(const struct format_header *record)
{
    if (record) {
        munmap((void *)record, FORMAT_BLOCK_BYTES);
    }
}

void records_unmap(struct watched *process)
{
    unmap(process->record);
    process->record = NULL;
}

static const struct format_header *map(const struct records *records, const char *name)
{
    int file = openat(records->folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat facts;
    const struct format_header *record = MAP_FAILED;
    if (fstat(file, &facts) == 0 && facts.st_size >= FORMAT_BLOCK_BYTES) {
        record = mmap(NULL, FORMAT_BLOCK_BYTES, PROT_READ, MAP_SHARED, file, 0);
    }
    close(file);
    if (record == MAP_FAILED) {
        return NULL;
    }
    if (memcmp(record->magic, FORMAT_MAGIC, sizeof record->magic) != 0 ||
        record->version != FORMAT_VERSION) {
        unmap(record);
        return NULL;
    }
    return record;
}

/* A record whose program has been replaced by exec. */
static void set_aside(struct records *records, const struct format_header *record, const char *name)
{
    if (retire_is_trivial(record)) {
        records_delete(records, name);
    } else {
        char *oldest = records->replaced[records->replaced_count++ % MAX_REPLACED_RECORDS];
        records_delete(records, oldest);
        snprintf(oldest, WATCH_RECORD_NAME_BYTES, "%s", name);
    }
    unmap(record);
}

static struct watched *owner_of(struct supervisor *supervisor, const struct format_identity *made)
{
    const struct format_identity *ours = &supervisor->header->identity;
    if (strncmp(made->boot_id, ours->boot_id, sizeof ours->boot_id) != 0) {
        return NULL;
    }
    bool same_pids = made->pid_namespace == ours->pid_namespace;
    for (size_t at = 0; at < supervisor->tree.count; at++) {
        struct watched *process = supervisor->tree.processes[at];
        if ((same_pids ? process->entry->pid : process->own_pid) == made->pid &&
            (process->entry->start_ticks == made->start_ticks ||
             (process == supervisor->command && same_pids))) {
            return process;
        }
    }
    /* It came and went between two samples, or its parent did. */
    return same_pids ? tree_add(supervisor, made->pid, made->parent_pid, made->start_ticks) : NULL;
}

static void take_in(struct supervisor *supervisor, const char *name)
{
    struct records *records = &supervisor->records;
    const struct format_header *record = map(records, name);
    struct watched *process = record ? owner_of(supervisor, &record->identity) : NULL;
    if (!process) {
        /* A process in another pid namespace is recognised only once it has been sampled. */
        if (record && os_wall_ns() - record->identity.wall_ns < 2 * SECOND_NS) {
            forget(records, name);
            records->listed_ns = 0;
        }
        unmap(record);
        return;
    }
    struct watch_process *entry = process->entry;
    if (process->record && record->identity.wall_ns < process->record->identity.wall_ns) {
        set_aside(records, record, name);
        return;
    }
    if (process->record) {
        set_aside(records, process->record, entry->record);
    }
    process->record = record;
    process->failure_event = 0;
    process->last_statm[0] = '\0';
    entry->first_seen_ns = bytes_min(entry->first_seen_ns, record->identity.monotonic_ns);
    snprintf(entry->record, sizeof entry->record, "%.63s", name);
    snprintf(entry->title, sizeof entry->title, "%.127s", record->identity.title);
    if (!process->ended && process->statm < 0 && supervisor->tree.visible) {
        ending_note(supervisor, process, -1);
    }
}

static bool has_changed(struct records *records)
{
    struct stat facts;
    if (fstat(records->folder, &facts) != 0) {
        return false;
    }
    uint64_t changed_ns =
        (uint64_t)facts.st_mtim.tv_sec * SECOND_NS + (uint64_t)facts.st_mtim.tv_nsec;
    if (changed_ns == records->listed_ns) {
        return false;
    }
    records->listed_ns = os_wall_ns() - changed_ns > PARTS_FILE_CLOCK_NS ? changed_ns : 0;
    return true;
}

void records_find_new(struct supervisor *supervisor, bool at_end)
{
    struct records *records = &supervisor->records;
    DIR *folder = at_end || has_changed(records)
                      ? fdopendir(openat(records->folder, ".", O_RDONLY | O_CLOEXEC))
                      : NULL;
    if (!folder) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        if (fnmatch("*" FORMAT_SUFFIX, name, 0) != 0 || strlen(name) >= WATCH_RECORD_NAME_BYTES ||
            tfind(name, &records->known_names, compare_names)) {
            continue;
        }
        char *copy = strdup(name);
        if (copy && tsearch(copy, &records->known_names, compare_names)) {
            take_in(supervisor, name);
            /* A burst of short lives must not fill the table. */
            if (supervisor->tree.count % 64 == 0) {
                retire_finished(supervisor, false);
            }
        } else {
            free(copy);
        }
    }
    closedir(folder);
}

uint64_t records_mark_event(const struct format_header *record, enum format_mark_kind kind)
{
    return record ? bytes_max(record->marks[kind][0].event, record->marks[kind][1].event) : 0;
}

/* A copy that is being written holds a figure from a moment ago, which is as good for a sample. */
uint64_t records_read_totals(const struct format_header *record, struct watch_sample *sample)
{
    sample->commit = record ? record->commit : 0;
    sample->array_bytes = sample->device_array_bytes = sample->heap_bytes = 0;
    uint64_t freed = 0;
    for (uint32_t at = 0; record && at < record->ledger_count && at < FORMAT_MAX_LEDGERS; at++) {
        const struct format_ledger *ledger = &record->ledgers[at];
        uint64_t live =
            ledger->totals[ledger->totals[1].event > ledger->totals[0].event].live_bytes;
        bool on_host = parts_is_host_device(ledger->device);
        if (ledger->kind == FORMAT_KIND_ARRAY) {
            *(on_host ? &sample->array_bytes : &sample->device_array_bytes) += live;
        } else if (ledger->kind == FORMAT_KIND_HEAP || ledger->kind == FORMAT_KIND_MAPPING) {
            sample->heap_bytes += on_host ? live : 0;
        }
        if (parts_is_reused(ledger->device, ledger->kind)) {
            freed += bytes_over(bytes_max(ledger->peak[0].bytes, ledger->peak[1].bytes), live);
        }
    }
    return freed;
}

struct parts_shared records_read_shared(const struct format_header *record)
{
    return record ? (struct parts_shared){(uint64_t)record->shared_pages * FORMAT_PAGE_BYTES,
                                          (uint64_t)record->filled_shared_pages * FORMAT_PAGE_BYTES}
                  : (struct parts_shared){0};
}
