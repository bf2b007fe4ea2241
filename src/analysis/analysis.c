/* Runs the steps of an analysis in order. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/findings.h"
#include "analysis/internal.h"
#include "support/memory.h"
#include "text/text.h"

void analysis_add_gap(struct analysis *analysis, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *sentence = must_vformat(format, arguments);
    va_end(arguments);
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

static void note_process_gaps(struct analysis *analysis, const struct analysis_process *process)
{
    if (!process->file) {
        return;
    }
    const struct reader_record *record = &process->file->record;
    const struct reader_list *list = &process->list;
    bool spilled = record->flags & FORMAT_SPILLED;
    for (unsigned at = 0; at < record->gap_count; at++) {
        analysis_add_gap(analysis, "%s", record->gaps[at]);
    }
    if (list->partial) {
        char size[TEXT_SIZE_BYTES];
        bool is_known = list->unlisted_bytes != 0;
        const char *cause = record->flags & FORMAT_GUEST
                                ? ", since a failed allocation displaced the peak's"
                                : ", since it changed while it was read";
        analysis_add_gap(analysis,
                         "The list for process %" PRIu32 " is partial%s: %s%s %s unlisted.",
                         process->pid, spilled ? "" : cause,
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
    for (size_t at = 0; at < process->guest_count; at++) {
        note_process_gaps(analysis, &process->guests[at]);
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
        note_process_gaps(analysis, &analysis->processes[at]);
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
    if (!has_record && run->watch && run->watch->error[0]) {
        return must_format("%s/" WATCH_FILE_NAME " %s", run->path, run->watch->error);
    }
    if (!analysis->title && !run->unrecorded_count) {
        return must_format("there are no records in %s", run->path);
    }
    if (analysis->options.at == ANALYSIS_AT_FAILURE && !has_failure) {
        return must_format("no allocation failed in run %s", run->id);
    }
    return NULL;
}

static struct analysis *analyse(struct reader_run *run, const struct analysis_options *options)
{
    struct analysis *analysis = must_allocate(1, sizeof *analysis);
    analysis->run = run;
    analysis->options = *options;
    analysis->start_wall_ns = analysis->start_monotonic_ns = FORMAT_UNKNOWN;
    analysis->end = (struct analysis_end){ANALYSIS_VANISHED, 0, -1, FORMAT_UNKNOWN};
    processes_add_recorded(analysis);
    job_add_processes(analysis);
    /* From here on, groups point into `processes`, which must not move. */
    for (size_t at = 0; at < analysis->process_count; at++) {
        analysis->processes[at].at = ANALYSIS_AT_END;
        if (analysis->processes[at].file) {
            process_analyse(analysis, &analysis->processes[at]);
        }
    }
    groups_finish(analysis);
    note_gaps(analysis);
    job_finish(analysis);
    totals_finish(analysis);
    return analysis;
}

/* Leaves the run open. */
static void discard(struct analysis *analysis)
{
    findings_free(analysis);
    job_free(analysis);
    for (size_t at = 0; at < analysis->process_count; at++) {
        process_free(&analysis->processes[at]);
    }
    for (size_t at = 0; at < analysis->gap_count; at++) {
        free(analysis->gaps[at]);
    }
    free(analysis->gaps);
    free(analysis->groups);
    free(analysis->processes);
    free(analysis);
}

/* A healthy run's peak is in the middle of a step, which taken alone would look like growth. */
static struct analysis *analyse_with_default_findings(struct reader_run *run,
                                                      const struct analysis_options *options)
{
    struct analysis *other = analyse(run, &(struct analysis_options){.top = 1});
    findings_find(other);
    struct analysis_finding *findings = other->findings;
    size_t count = other->finding_count;
    other->findings = NULL;
    other->finding_count = 0;
    discard(other);
    struct analysis *analysis = analyse(run, options);
    analysis->findings = findings;
    analysis->finding_count = count;
    return analysis;
}

struct analysis *analysis_of(struct reader_run *run, const struct analysis_options *options,
                             char **error)
{
    struct analysis *analysis;
    if (options->headers_only || options->without_findings) {
        analysis = analyse(run, options);
    } else if (options->at == ANALYSIS_AT_PEAK) {
        analysis = analyse_with_default_findings(run, options);
    } else {
        analysis = analyse(run, options);
        findings_find(analysis);
    }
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
    struct reader_run *run = analysis->run;
    discard(analysis);
    reader_run_close(run);
}
