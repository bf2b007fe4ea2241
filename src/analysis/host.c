/* Carries a process's last sample forward to the moment that is listed, and splits it up. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "watch/parts.h"

enum { LEAST_FILE_BYTES = 256 * 1024 };

static const struct watch_sample NO_SAMPLE;

static bool is_known(const struct format_resident *resident)
{
    return (resident->anonymous_bytes | resident->file_bytes | resident->shared_bytes) >> 60 == 0;
}

static const struct format_mark *mark_with_reading(const struct analysis_process *process,
                                                   enum format_mark_kind kind)
{
    const struct format_mark *mark = process->file ? &process->file->record.marks[kind] : NULL;
    return mark && mark->event && is_known(&mark->resident) ? mark : NULL;
}

static uint64_t peak_in(const struct format_resident *resident)
{
    return bytes_max_known(parts_resident(resident), resident->peak_bytes);
}

static uint64_t peak_seen_alive(const struct analysis_process *process)
{
    uint64_t peak = FORMAT_UNKNOWN;
    const struct reader_watched *watched = process->watched;
    if (watched && watched->peak.monotonic_ns) {
        peak = bytes_max(peak_in(&watched->peak.resident), peak_in(&watched->last.resident));
    }
    for (enum format_mark_kind kind = FORMAT_MARK_FAILURE; kind <= FORMAT_MARK_EXIT; kind++) {
        const struct format_mark *mark = mark_with_reading(process, kind);
        peak = mark ? bytes_max_known(peak, peak_in(&mark->resident)) : peak;
    }
    return peak;
}

/* The kernel's figure at a process's end is its own only if no child of its got as far. */
static uint64_t peak_at_death(const struct analysis *analysis,
                              const struct analysis_process *process)
{
    const struct reader_watch *watch = analysis->job.watch;
    uint64_t peak =
        process->watched ? process->watched->ending.peak_resident_bytes : FORMAT_UNKNOWN;
    if (peak >> 60 || process->watched->flags & WATCH_PROCESS_INHERITED_PEAK ||
        peak <= process->watched->retired_peak_bytes) {
        return FORMAT_UNKNOWN;
    }
    for (size_t at = 0; at < watch->process_count; at++) {
        const struct reader_watched *child = &watch->processes[at];
        uint64_t child_peak = child->ending.peak_resident_bytes;
        if (child->parent_pid == process->pid && child->ending.how != WATCH_RUNNING &&
            (child_peak == FORMAT_UNKNOWN || child_peak >= peak)) {
            return FORMAT_UNKNOWN;
        }
    }
    return peak;
}

uint64_t job_unsampled_growth(const struct analysis *analysis,
                              const struct analysis_process *process)
{
    uint64_t peak = peak_at_death(analysis, process);
    uint64_t seen = peak_seen_alive(process);
    if (peak == FORMAT_UNKNOWN || (seen != FORMAT_UNKNOWN && peak <= seen)) {
        return 0;
    }
    return bytes_over(peak, parts_resident(&process->watched->last.resident));
}

static void take_listed_totals(const struct analysis_process *process, struct watch_sample *sample)
{
    const struct reader_record *record = &process->file->record;
    sample->array_bytes = process->host_array_bytes;
    sample->heap_bytes = process->heap_bytes + process->mapping_bytes;
    sample->mapped_array_bytes = sample->nested_array_bytes = 0;
    for (size_t at = 0; at < process->list.count; at++) {
        const struct reader_buffer *buffer = &process->list.buffers[at];
        const struct reader_ledger *ledger = &record->ledgers[buffer->ledger];
        if (buffer->flags & (FORMAT_SLOT_FILE_BACKED | FORMAT_SLOT_SHARED) &&
            parts_is_host_device(ledger->device)) {
            sample->mapped_array_bytes += ledger->kind == FORMAT_KIND_ARRAY ? buffer->bytes : 0;
            sample->nested_array_bytes += ledger->kind == FORMAT_KIND_MAPPING ? buffer->bytes : 0;
        }
    }
    uint64_t freed = 0;
    for (unsigned at = 0; at < record->ledger_count; at++) {
        const struct reader_ledger *ledger = &record->ledgers[at];
        if (parts_is_reused(ledger->device, ledger->kind) &&
            ledger->peak_event <= process->list.event) {
            freed += bytes_over(ledger->peak_bytes, process->list.totals[at].bytes);
        }
    }
    sample->reusable_bytes = freed;
}

/* What the survey found, and what the record says has been mapped since. */
static void list_files(struct analysis_process *process, uint64_t backed_bytes,
                       struct watch_files *list)
{
    uint64_t gained = bytes_over(backed_bytes, list->backed_bytes);
    uint32_t surveyed_count = list->count;
    for (size_t at = 0; process->file && at < process->backed_count; at++) {
        const struct reader_buffer *buffer = &process->backed[at];
        if (process->file->record.ledgers[buffer->ledger].kind != FORMAT_KIND_MAPPED_FILE ||
            buffer->bytes < LEAST_FILE_BYTES) {
            continue;
        }
        const char *path = analysis_string(process, buffer->label);
        if (!path) {
            continue;
        }
        path += bytes_over(strlen(path), sizeof list->files->path - 1);
        uint32_t index = 0;
        while (index < list->count && strncmp(list->files[index].path, path, strlen(path)) != 0) {
            index++;
        }
        if (index == WATCH_MAX_FILES) {
            continue;
        }
        struct watch_file *file = &list->files[index];
        if (index == list->count) {
            *file = (struct watch_file){0};
            snprintf(file->path, sizeof file->path, "%s", path);
            list->count++;
        }
        file->mapped_bytes += index < surveyed_count ? 0 : buffer->bytes;
        uint64_t share = bytes_min(gained, bytes_over(file->mapped_bytes, file->resident_bytes));
        file->resident_bytes += share;
        gained -= share;
    }
    for (uint32_t at = 0; at < list->count; at++) {
        list->files[at].resident_bytes = bytes_min(list->files[at].resident_bytes, backed_bytes);
        backed_bytes -= list->files[at].resident_bytes;
    }
}

static int by_resident(const void *left, const void *right)
{
    const struct watch_file *first = left;
    const struct watch_file *second = right;
    return (first->resident_bytes < second->resident_bytes) -
           (first->resident_bytes > second->resident_bytes);
}

/* With no flag, all of the mapped files and shared memory. */
static uint64_t backed_with(const struct analysis_process *process, uint8_t flag)
{
    uint64_t bytes = 0;
    for (size_t at = 0; at < process->backed_count; at++) {
        bytes += (process->backed[at].flags & flag) == flag ? process->backed[at].bytes : 0;
    }
    return bytes;
}

/* The kernel gives only a total. It goes to buffers with room for it, and else to mappings. */
static void grow_unseen(const struct analysis_process *process, const struct watch_sample *from,
                        struct watch_sample *to, uint64_t growth)
{
    uint64_t room =
        bytes_over(parts_allocated(to), from->resident_array_bytes + from->resident_heap_bytes);
    uint64_t file_room = bytes_over(bytes_max(backed_with(process, 0), to->mapped_array_bytes),
                                    from->resident.file_bytes + from->resident.shared_bytes);
    uint64_t in_files = bytes_min(bytes_over(growth, room), file_room);
    uint64_t in_shared = bytes_min(in_files, bytes_over(backed_with(process, FORMAT_SLOT_SHARED),
                                                        from->resident.shared_bytes));
    to->resident.shared_bytes += in_shared;
    to->resident.file_bytes += in_files - in_shared;
    to->resident.anonymous_bytes += growth - in_files;
}

static const struct watch_sample *sample_before(const struct analysis_process *process)
{
    const struct reader_watched *watched = process->watched;
    if (!watched) {
        return &NO_SAMPLE;
    }
    if (process->at == ANALYSIS_AT_FAILURE && watched->last.commit >= process->list.event) {
        return &watched->before_failure;
    }
    return process->at == ANALYSIS_AT_PEAK ? &watched->peak : &watched->last;
}

/* Returns false if nothing is known of the process's resident memory. */
static bool sample_at_moment(const struct analysis *analysis,
                             const struct analysis_process *process, struct watch_sample *sample)
{
    const struct watch_sample *before = sample_before(process);
    *sample = *before;
    bool is_listed = process->file && !analysis->options.headers_only &&
                     !(process->list.partial && before->monotonic_ns);
    if (is_listed) {
        take_listed_totals(process, sample);
    }
    const struct format_mark *mark = mark_with_reading(
        process, process->at == ANALYSIS_AT_FAILURE ? FORMAT_MARK_FAILURE : FORMAT_MARK_EXIT);
    uint64_t peak = process->host.peak_resident_bytes;
    if (process->at == ANALYSIS_AT_PEAK && peak != FORMAT_UNKNOWN) {
        grow_unseen(process, before, sample, bytes_over(peak, parts_resident(&before->resident)));
    } else if (mark) {
        sample->resident = mark->resident;
    } else {
        grow_unseen(process, before, sample, job_unsampled_growth(analysis, process));
    }
    uint64_t resident = parts_resident(&sample->resident);
    if (peak != FORMAT_UNKNOWN) {
        sample->reusable_bytes = bytes_over(sample->reusable_bytes, bytes_over(peak, resident));
    }
    sample->private_bytes = bytes_over(before->private_bytes + sample->resident.anonymous_bytes,
                                       before->resident.anonymous_bytes);
    parts_advance(before, sample);
    if (is_listed) {
        struct parts_shared shared = {backed_with(process, FORMAT_SLOT_SHARED),
                                      backed_with(process, FORMAT_SLOT_FILLED)};
        parts_advance_shared(before, sample, shared, 0);
    }
    return resident != 0;
}

static bool is_hooked(const struct analysis_process *process)
{
    uint32_t obstacles = WATCH_PROCESS_STATIC | WATCH_PROCESS_PRIVILEGED | WATCH_PROCESS_UNHOOKED;
    return process->file ? process->file->record.flags & FORMAT_WATCHES_HEAP
                         : process->watched && !(process->watched->flags & obstacles) &&
                               !process->watched->record[0];
}

void job_break_down(const struct analysis *analysis, struct analysis_process *process)
{
    struct job_host *host = &process->host;
    memset(host, 0xff, offsetof(struct job_host, files));
    host->peak_resident_bytes =
        bytes_max_known(peak_seen_alive(process), peak_at_death(analysis, process));
    struct watch_sample sample;
    if (!sample_at_moment(analysis, process, &sample)) {
        return;
    }
    host->resident_bytes = parts_resident(&sample.resident);
    host->parts[JOB_PART_MAPPED_FILES] = sample.resident.file_bytes;
    host->parts[JOB_PART_SHARED] = sample.resident.shared_bytes;
    uint64_t explained = sample.resident_array_bytes + sample.resident_heap_bytes;
    host->parts[JOB_PART_UNEXPLAINED] = sample.resident.anonymous_bytes - explained;
    bool hooked = is_hooked(process) && (process->file || !analysis->run->unrecorded_count);
    if (process->file || hooked || sample.resident_array_bytes) {
        host->parts[JOB_PART_ARRAYS] = sample.resident_array_bytes;
        host->untouched_bytes = parts_allocated(&sample) - explained;
        host->retained_bytes = sample.reusable_bytes;
    }
    if (hooked || sample.resident_heap_bytes) {
        host->parts[JOB_PART_HEAP] = sample.resident_heap_bytes;
    }
    if (hooked) {
        host->untouched_shared_bytes = parts_untouched_shared(&sample);
    }
    if (sample.monotonic_ns) {
        host->least_private_bytes =
            bytes_min(sample.private_bytes, sample.resident.anonymous_bytes);
        host->private_bytes = sample.private_is_stale ? FORMAT_UNKNOWN : host->least_private_bytes;
        host->swapped_bytes = sample.swapped_bytes;
    }
    /* The survey's list is of the process's last moments. */
    if (process->watched && process->at != ANALYSIS_AT_PEAK) {
        host->files = process->watched->files;
    }
    list_files(process, sample.resident.file_bytes + sample.resident.shared_bytes, &host->files);
    qsort(host->files.files, host->files.count, sizeof *host->files.files, by_resident);
}
