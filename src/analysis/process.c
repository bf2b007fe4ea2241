/* Finds a run's processes among its records, and works out what each one held. */
#include <stdlib.h>
#include <string.h>

#include "analysis/gpu.h"
#include "analysis/internal.h"
#include "analysis/models.h"
#include "support/memory.h"

/* What a record alone says of its process's end. */
static struct analysis_end end_of_record(const struct reader_record *record, uint64_t now_ns)
{
    const struct format_mark *exit_mark = &record->marks[FORMAT_MARK_EXIT];
    if (record->live) {
        return (struct analysis_end){ANALYSIS_RUNNING, 0, -1, now_ns};
    }
    if (record->closed && exit_mark->event) {
        return (struct analysis_end){ANALYSIS_EXIT, 0, -1, exit_mark->monotonic_ns};
    }
    return (struct analysis_end){ANALYSIS_VANISHED, 0, -1, FORMAT_UNKNOWN};
}

static bool is_guest(const struct reader_record *record)
{
    return record->flags & FORMAT_GUEST;
}

static bool same_process(const struct format_identity *first, const struct format_identity *second)
{
    return first->pid == second->pid && first->start_ticks == second->start_ticks &&
           first->pid_namespace == second->pid_namespace;
}

/* exec keeps the process but none of its memory, and the new program opens another record. */
static bool was_replaced(const struct reader_run *run, size_t index)
{
    const struct reader_record *record = &run->files[index]->record;
    for (size_t at = index + 1; at < run->file_count && !is_guest(record); at++) {
        const struct reader_record *later = &run->files[at]->record;
        if (!later->error[0] && !is_guest(later) &&
            same_process(&later->identity, &record->identity)) {
            return true;
        }
    }
    return false;
}

static struct analysis_process *add_entry_for(struct analysis *analysis,
                                              const struct reader_record *record)
{
    for (size_t at = 0; at < analysis->process_count && is_guest(record); at++) {
        struct analysis_process *host = &analysis->processes[at];
        if (same_process(&host->file->record.identity, &record->identity)) {
            return APPEND(host->guests, host->guest_count);
        }
    }
    return APPEND(analysis->processes, analysis->process_count);
}

static void add_records(struct analysis *analysis, bool guests)
{
    const struct reader_run *run = analysis->run;
    for (size_t at = 0; at < run->file_count; at++) {
        const struct reader_record *record = &run->files[at]->record;
        if (!record->error[0] && is_guest(record) == guests && !was_replaced(run, at)) {
            *add_entry_for(analysis, record) = (struct analysis_process){
                .pid = record->identity.pid,
                .parent_pid = record->identity.parent_pid,
                .title = record->identity.title,
                .end = end_of_record(record, run->read_ns),
                .file = run->files[at],
            };
        }
    }
}

void processes_add_recorded(struct analysis *analysis)
{
    add_records(analysis, false);
    add_records(analysis, true);
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (!at) {
            analysis->title = process->title;
            analysis->start_wall_ns = process->file->record.identity.wall_ns;
            analysis->start_monotonic_ns = process->file->record.identity.monotonic_ns;
        }
        if (!at || process->end.how == ANALYSIS_RUNNING) {
            analysis->end = process->end;
        }
    }
}

static void add_devices(struct analysis_process *process, bool is_listed)
{
    const struct reader_record *record = &process->file->record;
    const struct format_mark *failure = &record->marks[FORMAT_MARK_FAILURE];
    for (unsigned at = 0; at < record->ledger_count; at++) {
        const struct reader_ledger *ledger = &record->ledgers[at];
        bool is_used = ledger->allocations || ledger->failures ||
                       ledger->pool.peak_reserved_bytes != FORMAT_UNKNOWN;
        if (ledger->kind != FORMAT_KIND_ARRAY || !is_used) {
            continue;
        }
        bool failed_here = process->at == ANALYSIS_AT_FAILURE && failure->ledger == at;
        struct reader_total total = {FORMAT_UNKNOWN, FORMAT_UNKNOWN};
        if (is_listed) {
            total = process->list.totals[at];
        } else if (process->end.how == ANALYSIS_RUNNING) {
            total = (struct reader_total){ledger->live_bytes, ledger->live_count};
        }
        *APPEND(process->devices, process->device_count) = (struct analysis_device){
            .name = ledger->device,
            .array_bytes = total.bytes,
            .array_count = total.count,
            .peak_array_bytes = ledger->peak_bytes,
            .pool = failed_here ? failure->pool : ledger->pool,
        };
    }
}

static void describe_failure(struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    const struct format_mark *mark = &record->marks[FORMAT_MARK_FAILURE];
    struct analysis_failure *failure = &process->failure;
    if (!mark->event) {
        return;
    }
    for (unsigned at = 0; at < record->ledger_count; at++) {
        failure->count += record->ledgers[at].failures;
    }
    failure->bytes = mark->bytes;
    failure->pool = mark->pool;
    failure->device = record->ledgers[mark->ledger].device;
    if (!process->list.nameless) {
        failure->type = names_type(process, mark->shape);
        failure->place = names_place(process, mark->site);
    }
}

static void analyse_record(struct analysis *analysis, struct analysis_process *process)
{
    if (analysis->options.headers_only) {
        add_devices(process, false);
        if (process->end.how == ANALYSIS_RUNNING) {
            models_read(process);
        }
        return;
    }
    if (!moment_list(process, analysis->options.at)) {
        process->file = NULL;
        process->failure.fatal = false;
        return;
    }
    names_open(process, &analysis->options);
    gpus_analyse(process);
    layers_keep_backed(process);
    layers_separate(process);
    add_devices(process, true);
    describe_failure(process);
    models_read(process);
    groups_add(analysis, process);
}

static uint64_t sum_if_known(uint64_t first, uint64_t second)
{
    return first == FORMAT_UNKNOWN || second == FORMAT_UNKNOWN ? FORMAT_UNKNOWN : first + second;
}

/* Two records need not have peaked together, so the peak of their sum is not known. */
static void add_guest_device(struct analysis_process *host, const struct analysis_device *added)
{
    for (size_t at = 0; at < host->device_count; at++) {
        struct analysis_device *device = &host->devices[at];
        if (strcmp(device->name, added->name) == 0) {
            struct format_pool *pool = &device->pool;
            device->array_bytes = sum_if_known(device->array_bytes, added->array_bytes);
            device->array_count = sum_if_known(device->array_count, added->array_count);
            pool->in_use_bytes = sum_if_known(pool->in_use_bytes, added->pool.in_use_bytes);
            pool->reserved_bytes = sum_if_known(pool->reserved_bytes, added->pool.reserved_bytes);
            device->peak_array_bytes = pool->peak_reserved_bytes = FORMAT_UNKNOWN;
            return;
        }
    }
    *APPEND(host->devices, host->device_count) = *added;
}

void process_analyse(struct analysis *analysis, struct analysis_process *process)
{
    analyse_record(analysis, process);
    for (size_t at = 0; at < process->guest_count; at++) {
        struct analysis_process *guest = &process->guests[at];
        guest->end = process->end;
        analyse_record(analysis, guest);
        for (size_t device = 0; device < guest->device_count; device++) {
            add_guest_device(process, &guest->devices[device]);
        }
        if (guest->failure.count && !process->failure.fatal) {
            guest->failure.count += process->failure.count;
            process->failure = guest->failure;
            process->at = guest->at;
        }
        if (!process->observed) {
            process->observed = guest->observed;
            guest->observed = NULL;
        }
    }
}

void process_free(struct analysis_process *process)
{
    for (size_t at = 0; at < process->guest_count; at++) {
        process_free(&process->guests[at]);
    }
    free(process->guests);
    gpus_free(process);
    names_close(process);
    observer_snapshot_free(process->observed);
    reader_list_free(&process->list);
    free(process->backed);
    free(process->devices);
    free(process->next_member);
}
