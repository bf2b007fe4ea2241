#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/models.h"
#include "render/models.h"
#include "support/memory.h"

enum { MOST_MODELS = 5, MOST_SENTENCES = 4 };

void render_text_open_spans(const struct layout *layout, const struct analysis *analysis)
{
    for (size_t at = 0, shown = 0; at < analysis->process_count && shown < MOST_SENTENCES; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        char *phrase = models_phrase_open_spans(process);
        if (!phrase) {
            continue;
        }
        enum layout_tone tone = analysis_ended_badly(&process->end) ? LAYOUT_ALARM : LAYOUT_PLAIN;
        if (analysis->process_count > 1) {
            layout_paragraph(layout, tone, "", "Process %" PRIu32 " %s.", process->pid, phrase);
        } else {
            layout_paragraph(layout, tone, "", "It %s.", phrase);
        }
        free(phrase);
        shown++;
    }
}

struct row {
    const struct analysis_process *process;
    const struct observer_model *model;
};

/* Those that failed come first, then those with the highest peak. */
static int compare_rows(const void *first_row, const void *second_row)
{
    const struct observer_model *first = ((const struct row *)first_row)->model;
    const struct observer_model *second = ((const struct row *)second_row)->model;
    int64_t first_peak = models_peak_bytes(&first->counts);
    int64_t second_peak = models_peak_bytes(&second->counts);
    int order = (second->counts.failures > 0) - (first->counts.failures > 0);
    order = order ? order : (second_peak > first_peak) - (second_peak < first_peak);
    return order ? order : strcmp(first->name, second->name);
}

static void add_size_if_known(struct layout_table *table, int64_t bytes)
{
    if (bytes < 0) {
        layout_cell(table, "%s", "");
    } else {
        layout_size_cell(table, (uint64_t)bytes);
    }
}

static void write_table(const struct layout *layout, const struct analysis *analysis,
                        const struct row *rows, size_t count)
{
    static const struct layout_column columns[] = {
        {"model", .least_width = 12},        {"pid", .align_right = true},
        {"compiles", .align_right = true},   {"runs", .align_right = true},
        {"failures", .align_right = true},   {"peak", .align_right = true},
        {"growth/run", .align_right = true}, {"arena", .align_right = true},
        {"in use", .align_right = true},
    };
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (const struct row *row = rows; row < rows + count; row++) {
        const struct observer_counts *counts = &row->model->counts;
        layout_cell(&table, "%s", row->model->name);
        layout_cell(&table, "%.0" PRIu32, analysis->process_count > 1 ? row->process->pid : 0);
        layout_cell(&table, "%" PRId64, counts->compiles);
        layout_cell(&table, "%" PRId64, counts->executions);
        layout_cell(&table, "%" PRId64, counts->failures);
        add_size_if_known(&table, models_peak_bytes(counts));
        add_size_if_known(&table, models_growth_bytes(counts));
        add_size_if_known(&table, counts->pool_reserved_bytes);
        add_size_if_known(&table, counts->pool_in_use_bytes);
    }
    layout_table(layout, &table);
}

/* Frees the sentence, which may be NULL. */
static void write_note(const struct layout *layout, const struct analysis *analysis,
                       const struct analysis_process *process, char *sentence, size_t *written)
{
    if (sentence && (*written)++ < MOST_SENTENCES) {
        char lead[32] = "";
        if (analysis->process_count > 1) {
            snprintf(lead, sizeof lead, "pid %" PRIu32 ": ", process->pid);
        }
        fputs(*written == 1 ? "\n" : "", layout->out);
        layout_paragraph(layout, LAYOUT_PLAIN, lead, "%s", sentence);
    }
    free(sentence);
}

static void write_notes(const struct layout *layout, const struct analysis *analysis,
                        const struct row *rows, size_t count)
{
    size_t written = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (process->observed) {
            write_note(layout, analysis, process, models_phrase_last_failure(process->observed),
                       &written);
            write_note(layout, analysis, process, models_phrase_pressure(process->observed),
                       &written);
        }
    }
    for (const struct row *row = rows; row < rows + count; row++) {
        write_note(layout, analysis, row->process, models_phrase_pool(row->model), &written);
    }
}

void render_text_models(const struct layout *layout, const struct analysis *analysis)
{
    struct row *rows = NULL;
    size_t count = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        for (size_t model = 0; process->observed && model < process->observed->model_count;
             model++) {
            *APPEND(rows, count) = (struct row){process, &process->observed->models[model]};
        }
    }
    size_t shown = analysis->options.top && count > MOST_MODELS ? MOST_MODELS : count;
    if (count) {
        qsort(rows, count, sizeof *rows, compare_rows);
        fputc('\n', layout->out);
        write_table(layout, analysis, rows, shown);
    }
    if (shown < count) {
        layout_paragraph(layout, LAYOUT_FAINT, "", "and %zu more (--top 0 lists all)",
                         count - shown);
    }
    write_notes(layout, analysis, rows, shown);
    free(rows);
}
