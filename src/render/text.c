#include "render/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/phrases.h"
#include "render/findings.h"
#include "render/gpu.h"
#include "render/job.h"
#include "render/models.h"
#include "support/memory.h"
#include "text/text.h"

/* With more processes than this, those that hold least are left out. */
enum { MOST_PROCESSES = 8 };

static char *how_it_ended(const struct analysis_end *end)
{
    if (end->how == ANALYSIS_SIGNAL) {
        char *name = phrase_signal(end->signal);
        char *words = must_format("was killed (%s)", name);
        free(name);
        return words;
    }
    if (end->how == ANALYSIS_EXIT) {
        return end->status > 0 ? must_format("exited with status %d", end->status)
                               : must_format(end->status ? "exited" : "finished");
    }
    return must_format(end->how == ANALYSIS_RUNNING ? "is still running" : "vanished");
}

char *render_headline(const struct analysis *analysis)
{
    char duration[PHRASE_DURATION_BYTES];
    uint64_t duration_ns = analysis_duration_ns(analysis);
    bool is_timed = duration_ns != FORMAT_UNKNOWN;
    char *how = how_it_ended(&analysis->end);
    char *sentence = must_format(
        "%s %s%s%s%s.", analysis->title && *analysis->title ? analysis->title : "The program", how,
        is_timed ? " after " : "", is_timed ? phrase_duration(duration_ns, duration) : "",
        analysis->end.how == ANALYSIS_VANISHED ? ": nobody saw it end" : "");
    free(how);
    return sentence;
}

static void write_headline(const struct layout *layout, const struct analysis *analysis)
{
    char *sentence = render_headline(analysis);
    layout_paragraph(layout, analysis_ended_badly(&analysis->end) ? LAYOUT_ALARM : LAYOUT_STRONG,
                     "", "%s The record is %scomplete.", sentence, analysis->gap_count ? "in" : "");
    free(sentence);
}

static void write_gaps(const struct layout *layout, const struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->gap_count; at++) {
        fputs(at ? "" : "\n", layout->out);
        layout_paragraph(layout, LAYOUT_WARNING, "Gap: ", "%s", analysis->gaps[at]);
    }
}

static void write_failure(const struct layout *layout, const struct analysis *analysis,
                          const struct analysis_process *process)
{
    const struct analysis_failure *failure = &process->failure;
    char size[TEXT_SIZE_BYTES];
    char *place = phrase_place(&failure->place);
    char *who = analysis->process_count > 1 ? must_format("Process %" PRIu32, process->pid)
                                            : must_format("It");
    char *times = failure->count > 1
                      ? must_format(", the last of %" PRIu64 " failures", failure->count)
                      : must_format("%s", "");
    fputc('\n', layout->out);
    layout_paragraph(
        layout, failure->fatal ? LAYOUT_ALARM : LAYOUT_WARNING, "",
        "%s failed to allocate %s on %s%s%s%s.%s", who,
        failure->bytes == FORMAT_UNKNOWN ? "memory" : text_size(failure->bytes, size),
        failure->device, *place ? " at " : "", place, times,
        process->at == ANALYSIS_AT_FAILURE ? "" : " `--at failure` lists what was alive then.");
    render_text_gpu_failure(layout, process);
    free(place);
    free(who);
    free(times);
}

static void add_pool_cell(struct layout_table *table, const struct format_pool *pool)
{
    char reserved[TEXT_SIZE_BYTES];
    char limit[TEXT_SIZE_BYTES];
    bool has_limit = pool->limit_bytes != FORMAT_UNKNOWN;
    if (pool->reserved_bytes == FORMAT_UNKNOWN) {
        layout_cell(table, "%s", "");
    } else {
        layout_cell(table, "pool %s%s%s", text_size(pool->reserved_bytes, reserved),
                    has_limit ? " of " : "", has_limit ? text_size(pool->limit_bytes, limit) : "");
    }
}

static void add_device_row(struct layout_table *table, const struct analysis_device *device)
{
    char peak[TEXT_SIZE_BYTES];
    layout_cell(table, "%s", device->name);
    layout_size_cell(table, device->array_bytes);
    if (device->array_count == FORMAT_UNKNOWN) {
        layout_cell(table, "in arrays");
    } else {
        layout_cell(table, "in %" PRIu64 " array%s", device->array_count,
                    device->array_count == 1 ? "" : "s");
    }
    layout_cell(table, "peak %s",
                device->peak_array_bytes == FORMAT_UNKNOWN
                    ? "unknown"
                    : text_size(device->peak_array_bytes, peak));
    add_pool_cell(table, &device->pool);
}

static bool is_among_largest(const struct analysis *analysis, size_t index)
{
    uint64_t own = analysis->processes[index].summed_peak_bytes;
    size_t ahead = 0;
    for (size_t at = 0; at < analysis->process_count && ahead < MOST_PROCESSES; at++) {
        uint64_t other = analysis->processes[at].summed_peak_bytes;
        ahead += other > own || (other == own && at < index);
    }
    return ahead < MOST_PROCESSES || !analysis->options.top;
}

const char *render_moment_heading(const struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        if (analysis->processes[at].at == ANALYSIS_AT_FAILURE) {
            return "Alive when the allocation failed";
        }
    }
    if (analysis->options.at == ANALYSIS_AT_PEAK) {
        return analysis->process_count > 1 ? "Alive at each process's peak" : "Alive at the peak";
    }
    return analysis->end.how == ANALYSIS_RUNNING ? "Alive now" : "Alive at the end";
}

static void write_devices(const struct layout *layout, const struct analysis *analysis)
{
    static const struct layout_column columns[] = {
        {0}, {.least_width = 12}, {.align_right = true}, {0}, {0}, {0}};
    struct layout_table table = {columns, COUNT_OF(columns), 2};
    size_t left_out = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (process->device_count && !is_among_largest(analysis, at)) {
            left_out++;
            continue;
        }
        for (size_t device = 0; device < process->device_count; device++) {
            if (analysis->process_count > 1 && !device) {
                layout_cell(&table, "pid %" PRIu32, process->pid);
            } else {
                layout_cell(&table, "%s", "");
            }
            add_device_row(&table, &process->devices[device]);
        }
    }
    fputc('\n', layout->out);
    layout_paragraph(layout, LAYOUT_STRONG, "", "%s:%s", render_moment_heading(analysis),
                     table.cell_count || analysis->group_count ? "" : " no recorded buffers.");
    layout_table(layout, &table);
    if (left_out) {
        layout_paragraph(layout, LAYOUT_FAINT, "  ", "and %zu more processes", left_out);
    }
}

void render_text(FILE *out, const struct analysis *analysis)
{
    struct layout layout = layout_for(out);
    write_headline(&layout, analysis);
    render_text_open_spans(&layout, analysis);
    render_text_findings(&layout, analysis);
    for (size_t at = 0, shown = 0; at < analysis->process_count && shown < MOST_PROCESSES; at++) {
        if (analysis->processes[at].failure.count) {
            write_failure(&layout, analysis, &analysis->processes[at]);
            shown++;
        }
    }
    render_text_verdict(&layout, analysis);
    write_gaps(&layout, analysis);
    write_devices(&layout, analysis);
    render_text_groups(&layout, analysis);
    render_text_gpus(&layout, analysis);
    render_text_job(&layout, analysis);
    render_text_models(&layout, analysis);
}

void render_text_brief(FILE *out, const struct analysis *analysis)
{
    struct layout layout = layout_for(out);
    const struct analysis_device *device = analysis->highest_device;
    char *sentence = render_headline(analysis);
    char peak[TEXT_SIZE_BYTES];
    if (device) {
        layout_paragraph(&layout, LAYOUT_PLAIN, "memtally: ", "%s Arrays peaked at %s on %s.",
                         sentence, text_size(device->peak_array_bytes, peak), device->name);
    } else if (analysis->job.peak_resident_bytes != FORMAT_UNKNOWN) {
        layout_paragraph(&layout, LAYOUT_PLAIN, "memtally: ", "%s Resident memory peaked at %s.",
                         sentence, text_size(analysis->job.peak_resident_bytes, peak));
    } else {
        layout_paragraph(&layout, LAYOUT_PLAIN, "memtally: ", "%s", sentence);
    }
    layout_paragraph(&layout, LAYOUT_FAINT, "memtally: ", "%s `memtally report %s`",
                     analysis->finding_count ? "There are findings; see"
                     : analysis->gap_count   ? "The record has gaps; see"
                                             : "For more, run",
                     analysis->run->id);
    free(sentence);
}
