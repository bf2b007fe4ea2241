/* Runs the steps of an analysis in order. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/internal.h"
#include "analysis/models.h"
#include "os/os.h"
#include "reader/memory.h"
#include "text/text.h"

void analysis_add_gap(struct analysis *analysis, const char *format, ...)
{
    char *sentence;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&sentence, format, arguments);
    va_end(arguments);
    must(length < 0 ? NULL : sentence);
    for (size_t at = 0; at < analysis->gap_count; at++) {
        if (strcmp(analysis->gaps[at], sentence) == 0) {
            free(sentence);
            return;
        }
    }
    *APPEND(analysis->gaps, analysis->gap_count) = sentence;
}

bool analysis_ended_badly(const struct analysis_end *end)
{
    return end->how == ANALYSIS_SIGNAL || end->how == ANALYSIS_VANISHED || end->status > 0;
}

uint64_t analysis_duration_ns(const struct analysis *analysis)
{
    uint64_t start_ns = analysis->start_monotonic_ns;
    uint64_t end_ns = analysis->end.monotonic_ns;
    return end_ns == FORMAT_UNKNOWN || end_ns < start_ns ? FORMAT_UNKNOWN : end_ns - start_ns;
}

/* What a record alone says of its process's end. */
static struct analysis_end end_of_record(const struct reader_record *record)
{
    const struct format_mark *exit_mark = &record->marks[FORMAT_MARK_EXIT];
    if (record->live) {
        return (struct analysis_end){ANALYSIS_RUNNING, 0, -1, os_monotonic_ns()};
    }
    if (record->closed && exit_mark->event) {
        return (struct analysis_end){ANALYSIS_EXIT, 0, -1, exit_mark->monotonic_ns};
    }
    return (struct analysis_end){ANALYSIS_VANISHED, 0, -1, FORMAT_UNKNOWN};
}

/* exec keeps the process but none of its memory, and the new program opens another record. */
static bool was_replaced(const struct reader_run *run, size_t index)
{
    const struct format_identity *identity = &run->files[index]->record.identity;
    for (size_t at = index + 1; at < run->file_count; at++) {
        const struct reader_record *later = &run->files[at]->record;
        if (!later->error[0] && later->identity.pid == identity->pid &&
            later->identity.start_ticks == identity->start_ticks &&
            later->identity.pid_namespace == identity->pid_namespace) {
            return true;
        }
    }
    return false;
}

static void add_recorded_processes(struct analysis *analysis)
{
    const struct reader_run *run = analysis->run;
    for (size_t at = 0; at < run->file_count; at++) {
        const struct reader_record *record = &run->files[at]->record;
        if (record->error[0] || was_replaced(run, at)) {
            continue;
        }
        struct analysis_process *process = APPEND(analysis->processes, analysis->process_count);
        process->pid = record->identity.pid;
        process->parent_pid = record->identity.parent_pid;
        process->title = record->identity.title;
        process->end = end_of_record(record);
        process->file = run->files[at];
        if (analysis->process_count == 1) {
            analysis->title = process->title;
            analysis->start_wall_ns = record->identity.wall_ns;
            analysis->start_monotonic_ns = record->identity.monotonic_ns;
        }
        if (analysis->process_count == 1 || record->live) {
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
        *APPEND(process->devices, process->device_count) = (struct analysis_device){
            .name = ledger->device,
            .ledger = at,
            .array_bytes = is_listed ? process->list.totals[at].bytes : FORMAT_UNKNOWN,
            .array_count = is_listed ? process->list.totals[at].count : FORMAT_UNKNOWN,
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
    failure->device = record->ledgers[mark->ledger].device;
    if (!process->list.nameless) {
        failure->type = names_type(process, mark->shape);
        failure->place = names_place(process, mark->site);
    }
}

static void analyse_process(struct analysis *analysis, struct analysis_process *process)
{
    if (analysis->options.headers_only) {
        add_devices(process, false);
        return;
    }
    if (!moment_list(process, analysis->options.at)) {
        process->file = NULL;
        return;
    }
    names_open(process, analysis->options.fold_indices);
    layers_separate(process);
    add_devices(process, true);
    describe_failure(process);
    models_read(process);
    groups_add(analysis, process);
}

static void note_process_gaps(struct analysis *analysis, const struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    const struct reader_list *list = &process->list;
    bool spilled = record->flags & FORMAT_SPILLED;
    for (unsigned at = 0; at < record->gap_count; at++) {
        analysis_add_gap(analysis, "%s", record->gaps[at]);
    }
    if (list->partial) {
        char size[TEXT_SIZE_BYTES];
        bool is_known = list->unlisted_bytes != 0;
        analysis_add_gap(analysis,
                         "The list for process %" PRIu32 " is partial%s: %s%s %s unlisted.",
                         process->pid, spilled ? "" : ", since it changed while it was read",
                         is_known && process->mark != READER_LATEST ? "at least " : "",
                         is_known ? text_size(list->unlisted_bytes, size) : "some buffers",
                         is_known ? "is" : "may be");
    }
    if (list->nameless) {
        analysis_add_gap(analysis,
                         "Process %" PRIu32 " changed its names too quickly for them to be read.",
                         process->pid);
    }
    if (list->met_bad_ref && !spilled && !record->live) {
        analysis_add_gap(analysis, "The record %s is corrupt: some names and lines are lost.",
                         basename(process->file->path));
    }
}

static void note_gaps(struct analysis *analysis)
{
    const struct reader_run *run = analysis->run;
    for (size_t at = 0; at < run->unrecorded_count; at++) {
        analysis_add_gap(analysis,
                         "A process could not create its record (%s), so its buffers are missing.",
                         strerror(run->unrecorded[at]));
    }
    for (size_t at = 0; at < run->file_count; at++) {
        const struct reader_file *file = run->files[at];
        if (file->record.error[0]) {
            analysis_add_gap(analysis, "The record %s %s.", basename(file->path),
                             file->record.error);
        }
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        if (analysis->processes[at].file) {
            note_process_gaps(analysis, &analysis->processes[at]);
        }
    }
}

/* Why there is no report to give, or NULL. */
static char *find_obstacle(const struct analysis *analysis)
{
    const struct reader_run *run = analysis->run;
    bool has_record = false;
    bool has_failure = false;
    for (size_t at = 0; at < analysis->process_count; at++) {
        has_record |= analysis->processes[at].file != NULL;
        has_failure |= analysis->processes[at].failure.count != 0;
    }
    for (size_t at = 0; !has_record && at < run->file_count; at++) {
        if (run->files[at]->record.error[0]) {
            return must_format("%s %s", run->files[at]->path, run->files[at]->record.error);
        }
    }
    if (!analysis->title && !run->unrecorded_count) {
        return must_format("there are no records in %s", run->path);
    }
    if (analysis->options.at == ANALYSIS_AT_FAILURE && !has_failure) {
        return must_format("no allocation failed in run %s", run->id);
    }
    return NULL;
}

struct analysis *analysis_of(struct reader_run *run, const struct analysis_options *options,
                             char **error)
{
    struct analysis *analysis = must_allocate(1, sizeof *analysis);
    analysis->run = run;
    analysis->options = *options;
    analysis->start_wall_ns = analysis->start_monotonic_ns = FORMAT_UNKNOWN;
    analysis->end = (struct analysis_end){ANALYSIS_VANISHED, 0, -1, FORMAT_UNKNOWN};
    add_recorded_processes(analysis);
    /* From here on, groups point into `processes`, which must not move. */
    for (size_t at = 0; at < analysis->process_count; at++) {
        analysis->processes[at].at = ANALYSIS_AT_END;
        if (analysis->processes[at].file) {
            analyse_process(analysis, &analysis->processes[at]);
        }
    }
    groups_finish(analysis);
    note_gaps(analysis);
    *error = find_obstacle(analysis);
    if (*error) {
        analysis_free(analysis);
        return NULL;
    }
    return analysis;
}

struct analysis *analysis_open(const char *name, const struct analysis_options *options,
                               char **error)
{
    char *path = reader_find_run(name, error);
    struct reader_run *run = path ? reader_run_open(path, error) : NULL;
    free(path);
    return run ? analysis_of(run, options, error) : NULL;
}

void analysis_free(struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        struct analysis_process *process = &analysis->processes[at];
        names_close(process);
        observer_snapshot_free(process->observed);
        reader_list_free(&process->list);
        free(process->devices);
        free(process->next_member);
    }
    for (size_t at = 0; at < analysis->gap_count; at++) {
        free(analysis->gaps[at]);
    }
    free(analysis->gaps);
    free(analysis->groups);
    free(analysis->processes);
    reader_run_close(analysis->run);
    free(analysis);
}
