#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/phrases.h"
#include "render/job.h"
#include "support/memory.h"
#include "text/text.h"
#include "watch/parts.h"

enum { MOST_PROCESSES = 10, MOST_FILES = 3, MOST_DEPTH = 6, LEAST_NOTABLE_BYTES = 4 << 20 };

void render_text_verdict(const struct layout *layout, const struct analysis *analysis)
{
    static const char *const headings[] = {
        [JOB_OOM_NO] = "Out of memory: no.",
        [JOB_OOM_UNKNOWN] = "Out of memory: unknown.",
        [JOB_OOM_LIKELY] = "Out of memory: likely.",
        [JOB_OOM_CONFIRMED] = "Out of memory: confirmed.",
    };
    const struct job_verdict *verdict = &analysis->job.verdict;
    if (!verdict->evidence_count) {
        return;
    }
    fputc('\n', layout->out);
    layout_paragraph(
        layout, verdict->oom >= JOB_OOM_LIKELY ? LAYOUT_ALARM : LAYOUT_STRONG, "", "%s",
        analysis_ended_badly(&analysis->end) ? headings[verdict->oom]
                                             : "The run outlived one of its processes.");
    for (size_t at = 0; at < verdict->evidence_count; at++) {
        layout_paragraph(layout, LAYOUT_PLAIN, "  ", "%s", verdict->evidence[at]);
    }
}

static uint64_t peak_of(const struct analysis_process *process)
{
    return bytes_max_known(process->host.peak_resident_bytes, 0);
}

static bool is_notable(uint64_t bytes, const struct job_host *host)
{
    return bytes != FORMAT_UNKNOWN &&
           bytes >= bytes_max(LEAST_NOTABLE_BYTES, host->resident_bytes / 50);
}

static void add_file_rows(struct layout_table *table, const struct job_host *host)
{
    for (uint32_t at = 0; at < host->files.count && at < MOST_FILES; at++) {
        const struct watch_file *file = &host->files.files[at];
        char resident[TEXT_SIZE_BYTES];
        char mapped[TEXT_SIZE_BYTES];
        if (is_notable(file->resident_bytes, host)) {
            layout_cell(table, "%s", "");
            layout_cell(table, "  %s of %s", text_size(file->resident_bytes, resident),
                        text_size(file->mapped_bytes, mapped));
            layout_cell(table, "%s", file->path);
        }
    }
}

static void write_parts(const struct layout *layout, const struct job_host *host)
{
    static const struct layout_column columns[] = {
        {.align_right = true}, {0}, {.least_width = 20, .keep_end = true}};
    static const char *const names[] = {"arrays", "other large blocks",
                                        "mapped files and libraries", "shared memory",
                                        "unexplained"};
    struct layout_table table = {columns, COUNT_OF(columns), 2};
    char size[TEXT_SIZE_BYTES];
    for (enum job_part part = 0; part < JOB_PART_COUNT; part++) {
        if (host->parts[part] && host->parts[part] != FORMAT_UNKNOWN) {
            layout_size_cell(&table, host->parts[part]);
            layout_cell(&table, "%s", names[part]);
            if (part == JOB_PART_UNEXPLAINED && is_notable(host->retained_bytes, host)) {
                layout_cell(&table, "up to %s freed but not returned",
                            text_size(host->retained_bytes, size));
            } else {
                layout_cell(&table, "%s", "");
            }
        }
        if (part == JOB_PART_SHARED) {
            add_file_rows(&table, host);
        }
    }
    layout_table(layout, &table);
    if (is_notable(host->untouched_shared_bytes, host)) {
        layout_paragraph(layout, LAYOUT_PLAIN, "  ",
                         "It also holds %s of shared memory that it has mapped but not touched, "
                         "which counts towards the job's peak and its limit.",
                         text_size(host->untouched_shared_bytes, size));
    }
    if (is_notable(host->untouched_bytes, host)) {
        layout_paragraph(layout, LAYOUT_FAINT, "  ", "Another %s is allocated but not resident.",
                         text_size(host->untouched_bytes, size));
    }
    if (is_notable(host->swapped_bytes, host)) {
        layout_paragraph(layout, LAYOUT_FAINT, "  ", "%s is swapped out.",
                         text_size(host->swapped_bytes, size));
    }
}

/* The process that ran out of memory, or else the largest. */
static void write_breakdown(const struct layout *layout, const struct analysis *analysis)
{
    const struct analysis_process *shown = NULL;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (process->host.resident_bytes == FORMAT_UNKNOWN) {
            continue;
        }
        if (process == analysis->job.victim && process->verdict.oom >= JOB_OOM_LIKELY) {
            shown = process;
            break;
        }
        shown = !shown || peak_of(process) > peak_of(shown) ? process : shown;
    }
    if (!shown) {
        return;
    }
    char resident[TEXT_SIZE_BYTES];
    char peak[TEXT_SIZE_BYTES];
    char *whose = analysis->process_count > 1 ? must_format(" in pid %" PRIu32, shown->pid)
                                              : must_format("%s", "");
    fputc('\n', layout->out);
    layout_paragraph(layout, LAYOUT_STRONG, "", "Resident%s: %s (peak %s)", whose,
                     text_size(shown->host.resident_bytes, resident),
                     text_size(peak_of(shown), peak));
    free(whose);
    write_parts(layout, &shown->host);
}

static void add_end_cell(struct layout_table *table, const struct analysis_process *process)
{
    const struct analysis_end *end = &process->end;
    const char *note = process->verdict.oom == JOB_OOM_CONFIRMED ? ", OOM"
                       : process->verdict.oom == JOB_OOM_LIKELY  ? ", OOM likely"
                                                                 : "";
    if (end->how == ANALYSIS_SIGNAL) {
        char *name = phrase_signal(end->signal);
        layout_cell(table, "%s%s", name, note);
        free(name);
    } else if (end->status >= 0) {
        layout_cell(table, "exit %d%s", end->status, note);
    } else {
        layout_cell(table, "%s%s", analysis_how_name(end->how), note);
    }
}

static void add_private_cell(struct layout_table *table, const struct job_host *host)
{
    char size[TEXT_SIZE_BYTES];
    if (host->private_bytes == host->least_private_bytes) {
        layout_size_cell(table, host->private_bytes);
    } else {
        layout_cell(table, ">= %s", text_size(host->least_private_bytes, size));
    }
}

/* The command, then those that died, then the largest. */
static uint64_t rank_of(const struct analysis *analysis, const struct analysis_process *process)
{
    uint64_t class = process == analysis->job.command || process == analysis->job.victim ? 2
                     : process->end.signal && process->end.signal != SIGTERM             ? 1
                                                                                         : 0;
    return class << 61 | bytes_min(peak_of(process), UINT64_C(1) << 60);
}

static bool is_shown(const struct analysis *analysis, const struct analysis_process *process)
{
    uint64_t rank = rank_of(analysis, process);
    size_t ahead = 0;
    for (size_t at = 0; at < analysis->process_count && ahead < MOST_PROCESSES; at++) {
        uint64_t other = rank_of(analysis, &analysis->processes[at]);
        ahead += other > rank || (other == rank && &analysis->processes[at] < process);
    }
    return ahead < MOST_PROCESSES || !analysis->options.top;
}

struct family {
    const struct analysis *analysis;
    struct layout_table table;
    bool *visited;
    size_t left_out;
};

static void add_with_children(struct family *family, size_t index, int depth)
{
    const struct analysis *analysis = family->analysis;
    const struct analysis_process *process = &analysis->processes[index];
    family->visited[index] = true;
    if (is_shown(analysis, process)) {
        layout_cell(&family->table, "%" PRIu32, process->pid);
        layout_cell(&family->table, "%*s%s", depth < MOST_DEPTH ? depth : MOST_DEPTH, "",
                    process->title);
        layout_size_cell(&family->table, process->host.resident_bytes);
        add_private_cell(&family->table, &process->host);
        layout_size_cell(&family->table, process->host.peak_resident_bytes);
        add_end_cell(&family->table, process);
    } else {
        family->left_out++;
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        if (!family->visited[at] && analysis->processes[at].parent_pid == process->pid) {
            add_with_children(family, at, depth + 1);
        }
    }
}

static void write_processes(const struct layout *layout, const struct analysis *analysis)
{
    static const struct layout_column columns[] = {
        {"pid", true},      {"process", .least_width = 10},
        {"resident", true}, {"private", true},
        {"peak", true},     {"end"}};
    const struct job *job = &analysis->job;
    char peak[TEXT_SIZE_BYTES];
    fputc('\n', layout->out);
    if (job->peak_resident_bytes == FORMAT_UNKNOWN) {
        layout_paragraph(layout, LAYOUT_STRONG, "", "Processes:");
    } else {
        layout_paragraph(layout, LAYOUT_STRONG, "",
                         "Processes: %s together at their peak, with shared pages counted once",
                         text_size(job->peak_resident_bytes, peak));
    }
    struct family family = {analysis,
                            {columns, COUNT_OF(columns), 2},
                            must_allocate(analysis->process_count, sizeof(bool))};
    if (job->command) {
        add_with_children(&family, (size_t)(job->command - analysis->processes), 0);
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        if (!family.visited[at]) {
            add_with_children(&family, at, 0);
        }
    }
    free(family.visited);
    layout_table(layout, &family.table);
    if (family.left_out) {
        layout_paragraph(layout, LAYOUT_FAINT, "  ", "and %zu more (--top 0 lists all)",
                         family.left_out);
    }
    if (job->watch && job->watch->retired_count) {
        layout_paragraph(
            layout, LAYOUT_FAINT, "  ", "and %" PRIu64 " that finished earlier, at most %s each",
            job->watch->retired_count, text_size(job->watch->retired_peak_bytes, peak));
    }
}

void render_text_job(const struct layout *layout, const struct analysis *analysis)
{
    write_breakdown(layout, analysis);
    if (analysis->process_count > 1) {
        write_processes(layout, analysis);
    }
    render_text_timeline(layout, analysis);
}
