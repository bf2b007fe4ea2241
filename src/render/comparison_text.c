#include <inttypes.h>
#include <stdlib.h>

#include "analysis/phrases.h"
#include "render/comparison.h"
#include "render/text.h"
#include "support/memory.h"
#include "text/text.h"

static void add_change_cell(struct layout_table *table, uint64_t before, uint64_t after)
{
    char size[TEXT_SIZE_BYTES];
    if (before == FORMAT_UNKNOWN || after == FORMAT_UNKNOWN) {
        layout_cell(table, "?");
    } else if (before == after) {
        layout_cell(table, "same");
    } else {
        layout_cell(table, "%c%s", after > before ? '+' : '-',
                    text_size(after > before ? after - before : before - after, size));
    }
}

static void add_figure_cells(struct layout_table *table, uint64_t before, uint64_t after)
{
    add_change_cell(table, before, after);
    layout_size_cell(table, before);
    layout_size_cell(table, after);
}

static void write_runs(const struct layout *layout, const struct comparison *comparison)
{
    for (unsigned side = 0; side < COMPARISON_SIDES; side++) {
        const struct analysis *run = comparison->runs[side];
        char *headline = render_headline(run);
        layout_paragraph(layout, LAYOUT_STRONG, side ? "After:  " : "Before: ", "%s (%s)", headline,
                         run->run->id);
        free(headline);
        for (size_t at = 0; at < run->gap_count; at++) {
            layout_paragraph(layout, LAYOUT_WARNING, "        Gap: ", "%s", run->gaps[at]);
        }
    }
}

static void write_totals(const struct layout *layout, const struct comparison *comparison)
{
    static const struct layout_column columns[] = {
        {"change", true}, {"before", true}, {"after", true}, {"total", .least_width = 20}};
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (size_t at = 0; at < comparison->device_count; at++) {
        const struct comparison_device *device = &comparison->devices[at];
        add_figure_cells(&table, device->bytes[0], device->bytes[1]);
        layout_cell(&table, "arrays on %s", device->name);
        add_figure_cells(&table, device->peak_bytes[0], device->peak_bytes[1]);
        layout_cell(&table, "peak of arrays on %s", device->name);
    }
    add_figure_cells(&table, comparison->runs[0]->job.peak_resident_bytes,
                     comparison->runs[1]->job.peak_resident_bytes);
    layout_cell(&table, "peak of resident memory");
    fputc('\n', layout->out);
    layout_table(layout, &table);
}

static const struct analysis_group *latest_group(const struct comparison_line *change)
{
    return change->sides[change->sides[COMPARISON_AFTER] != NULL]->largest;
}

static void add_change_row(struct layout_table *table, const struct comparison_line *change,
                           bool names_device)
{
    const struct lines_line *before = change->sides[COMPARISON_BEFORE];
    const struct lines_line *after = change->sides[COMPARISON_AFTER];
    const struct analysis_group *group = latest_group(change);
    add_figure_cells(table, before ? before->bytes : 0, after ? after->bytes : 0);
    layout_cell(table, "%s", names_device ? group->ledger->device : "");
    render_what_cell(table, group);
    char *place = phrase_place(&group->place);
    if (before && after && before->largest->place.line != group->place.line) {
        layout_cell(table, "%s (was %" PRIu32 ")", place, before->largest->place.line);
    } else {
        layout_cell(table, "%s%s", place, !before ? " (new)" : !after ? " (gone)" : "");
    }
    free(place);
}

void render_comparison_text(FILE *out, const struct comparison *comparison, size_t shown)
{
    static const struct layout_column columns[] = {{"change", true},
                                                   {"before", true},
                                                   {"after", true},
                                                   {"device", .least_width = 8},
                                                   {"largest", .least_width = 20},
                                                   {"line", .least_width = 22, .keep_end = true}};
    struct layout layout = layout_for(out);
    write_runs(&layout, comparison);
    write_totals(&layout, comparison);
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (size_t at = 0; at < shown; at++) {
        add_change_row(&table, &comparison->changes[at], comparison->device_count > 1);
    }
    fputc('\n', out);
    layout_table(&layout, &table);
    size_t rest = comparison->change_count - shown;
    if (rest) {
        layout_paragraph(&layout, LAYOUT_FAINT, "", "and %zu smaller change%s (--top 0 lists all)",
                         rest, rest == 1 ? "" : "s");
    }
    size_t same = comparison->unchanged_count;
    layout_paragraph(&layout, LAYOUT_FAINT, "", "%s%zu line%s the same in both.",
                     shown ? "" : "No line changed. ", same, same == 1 ? " holds" : "s hold");
}
