#include "render/screen.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/gpu.h"
#include "analysis/models.h"
#include "analysis/phrases.h"
#include "analysis/stacks.h"
#include "render/job.h"
#include "render/text.h"
#include "support/memory.h"
#include "text/text.h"
#include "watch/parts.h"

/* On a narrower screen, names would crowd out shapes. */
enum { WIDTH_FOR_NAMES = 96 };

#define SIZE(bytes) text_size(bytes, (char[TEXT_SIZE_BYTES]){0})

/* Catches what the text report's functions write. */
struct block {
    struct layout layout;
    char *text;
    size_t size;
};

static const struct layout *begin(struct block *block, const struct screen *screen)
{
    block->layout = (struct layout){must(open_memstream(&block->text, &block->size)), false,
                                    bytes_max(screen->width, 40)};
    return &block->layout;
}

/* Adds the first `most` lines that are not blank. */
static void end(struct block *block, struct screen *screen, size_t most, enum layout_tone first,
                enum layout_tone rest)
{
    fclose(block->layout.out);
    char *position;
    for (char *line = strtok_r(must(block->text), "\n", &position); line && most--;
         line = strtok_r(NULL, "\n", &position), first = rest) {
        *APPEND(screen->lines, screen->count) = (struct screen_line){must(strdup(line)), first};
    }
    free(block->text);
}

/* Frees `text`, which may be NULL. */
static void add_words(struct screen *screen, enum layout_tone tone, size_t most, char *text)
{
    struct block block;
    layout_paragraph(begin(&block, screen), tone, "", "%s", text ? text : "");
    end(&block, screen, most, tone, tone);
    free(text);
}

static void add_table(struct screen *screen, struct layout_table *table, size_t most)
{
    struct block block;
    layout_table(begin(&block, screen), table);
    end(&block, screen, most, table->columns->heading ? LAYOUT_FAINT : LAYOUT_PLAIN, LAYOUT_PLAIN);
}

static void add_room(struct screen *screen, const struct watch_limit *limit)
{
    if (!limit || limit->partial || limit->remaining_bytes == FORMAT_UNKNOWN) {
        add_words(screen, LAYOUT_FAINT, 1, must_format("Room left: unknown"));
        return;
    }
    char *words = job_phrase_limit(limit);
    add_words(screen,
              limit->remaining_bytes < limit->limit_bytes / 10 ? LAYOUT_ALARM : LAYOUT_PLAIN, 1,
              must_format("Room left: %s under %s", SIZE(limit->remaining_bytes), words));
    free(words);
}

bool screen_is_past(const struct analysis *analysis, const struct analysis_process *process)
{
    return analysis->end.how == ANALYSIS_RUNNING && process->end.how != ANALYSIS_RUNNING;
}

/* Those that are running, and then the largest. */
static int most_notable_first(const void *left, const void *right)
{
    const struct analysis_process *first = *(const struct analysis_process *const *)left;
    const struct analysis_process *second = *(const struct analysis_process *const *)right;
    int running = (second->end.how == ANALYSIS_RUNNING) - (first->end.how == ANALYSIS_RUNNING);
    uint64_t first_bytes = bytes_max_known(first->host.resident_bytes, 0);
    uint64_t second_bytes = bytes_max_known(second->host.resident_bytes, 0);
    return running ? running : (first_bytes < second_bytes) - (first_bytes > second_bytes);
}

static void add_cell_if_known(struct layout_table *table, uint64_t bytes)
{
    layout_cell(table, "%s", bytes == FORMAT_UNKNOWN ? "" : SIZE(bytes));
}

static void add_process_row(struct layout_table *table, const struct analysis_process *process,
                            size_t index)
{
    if (index) {
        for (int blank = 0; blank < 3; blank++) {
            layout_cell(table, "%s", "");
        }
    } else {
        layout_cell(table, "%" PRIu32, process->pid);
        layout_cell(table, "%s%s", process->title,
                    process->end.how == ANALYSIS_RUNNING ? "" : " (ended)");
        layout_size_cell(table, process->host.resident_bytes);
    }
    if (index < process->device_count) {
        const struct analysis_device *device = &process->devices[index];
        layout_cell(table, "%s", device->name);
        layout_size_cell(table, device->array_bytes);
        layout_size_cell(table, device->peak_array_bytes);
        add_cell_if_known(table, device->pool.reserved_bytes);
        add_cell_if_known(table, device->pool.limit_bytes);
    }
    while (table->cell_count % table->column_count) {
        layout_cell(table, "%s", "");
    }
}

static void add_processes(struct screen *screen, const struct analysis *analysis, size_t rows)
{
    static const struct layout_column columns[] = {
        {"pid", true},      {"process", .least_width = 10},
        {"resident", true}, {"device", .least_width = 8},
        {"arrays", true},   {"peak", true},
        {"pool", true},     {"limit", true}};
    const struct analysis_process **sorted = must_allocate(analysis->process_count, sizeof *sorted);
    size_t count = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (!screen_is_past(analysis, process) || analysis_ended_badly(&process->end)) {
            sorted[count++] = process;
        }
    }
    qsort(sorted, count, sizeof *sorted, most_notable_first);
    struct layout_table table = {columns, COUNT_OF(columns)};
    size_t shown = 0;
    for (; shown < count && table.cell_count < rows * COUNT_OF(columns); shown++) {
        for (size_t at = 0; !at || at < sorted[shown]->device_count; at++) {
            add_process_row(&table, sorted[shown], at);
        }
    }
    add_table(screen, &table, 2 * rows + 1);
    if (shown < count) {
        add_words(screen, LAYOUT_FAINT, 1, must_format("and %zu more", count - shown));
    }
    for (size_t at = 0, spans = 0; at < count && spans < (rows + 1) / 2; at++) {
        char *doing = models_phrase_open_spans(sorted[at]);
        if (doing) {
            add_words(screen, LAYOUT_PLAIN, 2,
                      must_format("Process %" PRIu32 " %s.", sorted[at]->pid, doing));
            spans++;
        }
        free(doing);
    }
    free(sorted);
}

static void add_gpu_row(struct layout_table *table, const struct analysis_process *process,
                        const struct gpu *gpu)
{
    layout_cell(table, "%" PRIu32, process->pid);
    layout_cell(table, "%s", gpu->device);
    layout_size_cell(table, gpu->breakdown.used_bytes);
    add_cell_if_known(table, analysis_room_on(process, gpu->device));
    for (enum gpu_part part = 0; part < GPU_PART_COUNT; part++) {
        uint64_t bytes = gpu->breakdown.parts[part];
        add_cell_if_known(table, bytes ? bytes : FORMAT_UNKNOWN);
    }
}

/* A column that is empty throughout takes no room. */
static void add_gpus(struct screen *screen, const struct analysis *listing, size_t rows)
{
    static const struct layout_column columns[4 + GPU_PART_COUNT] = {
        {"pid", true},    {"GPU"},           {"used", true},
        {"room", true},   {"live", true},    {"rounding", true},
        {"cached", true}, {"outside", true}, {"workers", true},
        {"others", true}, {"unknown", true}};
    struct layout_table table = {columns, COUNT_OF(columns)};
    size_t count = 0;
    for (size_t at = 0; at < listing->process_count; at++) {
        const struct analysis_process *process = &listing->processes[at];
        for (size_t index = 0; !screen_is_past(listing, process) && index < process->gpu_count;
             index++) {
            if (count++ < rows) {
                add_gpu_row(&table, process, &process->gpus[index]);
            }
        }
    }
    add_table(screen, &table, SIZE_MAX);
    if (count > rows) {
        add_words(screen, LAYOUT_FAINT, 1, must_format("and %zu more GPUs", count - rows));
    }
}

void screen_add_summary(struct screen *screen, const struct analysis *summary,
                        const struct analysis *listing, size_t rows)
{
    enum { USUAL_ROWS = 8 };
    add_words(screen, analysis_ended_badly(&summary->end) ? LAYOUT_ALARM : LAYOUT_STRONG, 1,
              render_headline(summary));
    add_room(screen, summary->job.limit);
    if (listing->finding_count) {
        add_words(screen, LAYOUT_ALARM, 2, must_format("%s", listing->findings->headline));
    }
    if (listing->gap_count) {
        add_words(screen, LAYOUT_WARNING, 1, must_format("Gap: %s", listing->gaps[0]));
    }
    struct block block;
    render_text_timeline(begin(&block, screen), summary);
    end(&block, screen, rows < USUAL_ROWS ? 0 : SIZE_MAX, LAYOUT_FAINT, LAYOUT_PLAIN);
    size_t table_rows = bytes_max(bytes_over(rows, USUAL_ROWS), 2);
    add_processes(screen, summary, table_rows);
    add_gpus(screen, listing, table_rows);
}

void screen_add_groups(struct screen *screen, const struct analysis *listing,
                       const struct analysis_group *const *groups, size_t count)
{
    static const struct layout_column columns[] = {{"size", true},
                                                   {"count", true},
                                                   {"growth", true},
                                                   {"pid", true},
                                                   {"what", .least_width = 18},
                                                   {"role"},
                                                   {"name", .least_width = 6, .keep_end = true},
                                                   {"line", .least_width = 14, .keep_end = true}};
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (size_t at = 0; at < count; at++) {
        const struct analysis_group *group = groups[at];
        char *place = phrase_place(&group->place);
        uint64_t rate = group->bytes_per_second;
        layout_size_cell(&table, group->bytes);
        layout_cell(&table, "%" PRIu64, group->count);
        if (rate && rate != FORMAT_UNKNOWN) {
            layout_cell(&table, "+%s/s", SIZE(rate));
        } else {
            layout_cell(&table, "%s", group->bytes_per_pass ? "?" : "-");
        }
        layout_cell(&table, "%.0" PRIu32, listing->process_count > 1 ? group->process->pid : 0);
        render_group_cells(&table, group);
        if (screen->width < WIDTH_FOR_NAMES && group->type.shape) {
            *table.cells[table.cell_count - 1] = '\0';
        }
        layout_cell(&table, "%s", place);
        free(place);
    }
    add_table(screen, &table, SIZE_MAX);
}

void screen_add_stack(struct screen *screen, const struct analysis_group *group)
{
    static const struct layout_column columns[] = {{"line", .least_width = 16, .keep_end = true},
                                                   {"function", .least_width = 12},
                                                   {"source", .least_width = 16}};
    struct stacks stacks = stacks_of_group(group);
    add_words(screen, LAYOUT_STRONG, 2,
              must_format("%s of this group's %s on %s came from here, innermost call first:",
                          SIZE(stacks.shares->bytes), SIZE(group->bytes), group->ledger->device));
    struct analysis_place frames[FORMAT_MAX_FRAMES];
    size_t depth = stacks_frames(stacks.shares, frames);
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (const struct analysis_place *frame = frames; frame < frames + depth; frame++) {
        struct source_line source = analysis_source(group->process, frame);
        char *place = phrase_place(frame);
        layout_cell(&table, "%s", frame->file ? place : "?");
        layout_cell(&table, "%s", stacks_frame_name(frame));
        layout_cell(&table, "%s", source_describe(&source));
        free(place);
    }
    add_table(screen, &table, SIZE_MAX);
    for (size_t at = 0; at < depth; at++) {
        screen->lines[screen->count - depth + at].tone =
            stacks_is_users(&frames[at]) ? LAYOUT_STRONG : LAYOUT_PLAIN;
    }
    add_words(screen, LAYOUT_PLAIN, !depth, must_format("No stack was recorded."));
    free(stacks.shares);
}

void screen_free(struct screen *screen)
{
    for (size_t at = 0; at < screen->count; at++) {
        free(screen->lines[at].text);
    }
    free(screen->lines);
    *screen = (struct screen){screen->width};
}
