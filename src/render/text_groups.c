/* The table of groups, and the source lines beneath it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/phrases.h"
#include "analysis/rows.h"
#include "render/text.h"
#include "support/memory.h"
#include "text/text.h"
#include "watch/parts.h"

enum { MOST_SOURCE_LINES = 5 };

static const char *role_word(enum format_role role)
{
    static const char *const words[] = {"", "param", "grad", "optim", "saved", "buffer", "temp"};
    return (size_t)role < COUNT_OF(words) ? words[role] : "";
}

void render_what_cell(struct layout_table *table, const struct analysis_group *group)
{
    if (group->type.dtype || group->type.shape) {
        char *type = phrase_type(&group->type);
        layout_cell(table, "%s", type);
        free(type);
    } else if (group->ledger->kind == FORMAT_KIND_MAPPED_FILE) {
        layout_cell(table, "mapped file");
    } else {
        layout_cell(table, "%s", analysis_kind_name(group->ledger->kind));
    }
}

/* ATen's name for plain `empty` has an overload that would crowd it out. */
static const char *operation_of(const struct analysis_group *group)
{
    const char *name = group->operation ? group->operation : "";
    return strcmp(name, "empty_memory_format") == 0 ? "empty" : name;
}

static void add_name_cell(struct layout_table *table, const struct analysis_group *group)
{
    const char *label = analysis_label(group);
    const char *module = analysis_module(group);
    /* What made a parameter's storage says nothing about which one it is. */
    const char *operation = group->role == FORMAT_ROLE_PARAMETER ? "" : operation_of(group);
    if (label) {
        bool is_path = group->ledger->kind == FORMAT_KIND_MAPPED_FILE;
        layout_cell(table, "%s", is_path ? basename(label) : label);
    } else if (!module || !*module) {
        layout_cell(table, "%s", operation);
    } else if (*operation && !module[strspn(module, "*0123456789")]) {
        /* A layer of an outermost Sequential has only a number. */
        layout_cell(table, "%s (%s)", module, operation);
    } else {
        layout_cell(table, "%s", module);
    }
}

static void add_role_and_name(struct layout_table *table, const struct analysis_group *group)
{
    layout_cell(table, "%s", role_word(group->role));
    add_name_cell(table, group);
}

void render_group_cells(struct layout_table *table, const struct analysis_group *group)
{
    render_what_cell(table, group);
    add_role_and_name(table, group);
}

static bool is_untouched(const struct row *row)
{
    return row->rank_bytes < row->group.bytes;
}

static void add_what_cell(struct layout_table *table, const struct row *row)
{
    const struct analysis_type *type = &row->group.type;
    if (is_untouched(row)) {
        layout_cell(table, "untouched %s", analysis_kind_name(row->group.ledger->kind));
    } else if (row->varying) {
        char *text = phrase_type(&(struct analysis_type){type->dtype});
        for (uint32_t at = 0; at < type->rank; at++) {
            phrase_append(&text, at ? ", " : " [");
            phrase_append(&text, row->varying >> at & 1 ? "*" : "%" PRId64, type->shape[at]);
        }
        layout_cell(table, "%s]", text);
        free(text);
    } else {
        render_what_cell(table, &row->group);
    }
}

/* Blocks are on the host unless they say otherwise, so they call for no column of devices. */
static bool needs_device(const struct analysis_group *group)
{
    return group->ledger->kind == FORMAT_KIND_ARRAY || strcmp(group->ledger->device, "host") != 0;
}

static void write_remainder(const struct layout *layout, const struct rows *rows)
{
    uint64_t bytes = rows->omitted_bytes;
    size_t count = rows->omitted_groups;
    char size[TEXT_SIZE_BYTES];
    if (count) {
        layout_paragraph(layout, LAYOUT_FAINT, "", "and %s in %zu more group%s (--top 0 lists all)",
                         text_size(bytes, size), count, count == 1 ? "" : "s");
    }
}

static void write_table(const struct layout *layout, const struct analysis *analysis,
                        const struct rows *rows)
{
    static const struct layout_column columns[] = {
        {"size", .align_right = true},
        {"count", .align_right = true},
        {"pid", .align_right = true},
        {"device", .least_width = 8},
        {"what", .least_width = 20},
        {"role"},
        {"name", .least_width = 14, .keep_end = true},
        {"line", .least_width = 16, .keep_end = true},
    };
    bool any_grows = false;
    bool any_untouched = false;
    bool pids_differ = false;
    bool devices_differ = false;
    const char *device = NULL;
    for (size_t at = 0; at < rows->count; at++) {
        const struct analysis_group *group = &rows->rows[at].group;
        any_grows |= group->bytes_per_pass != 0;
        any_untouched |= is_untouched(&rows->rows[at]);
        pids_differ |= group->process->pid != analysis->processes->pid;
        if (needs_device(group)) {
            devices_differ |= device && strcmp(device, group->ledger->device) != 0;
            device = group->ledger->device;
        }
    }
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (size_t at = 0; at < rows->count; at++) {
        const struct analysis_group *group = &rows->rows[at].group;
        char *place = phrase_place(&group->place);
        layout_size_cell(&table, group->bytes);
        layout_cell(&table, "%s%" PRIu64, group->bytes_per_pass ? "+" : "", group->count);
        layout_cell(&table, "%.0" PRIu32, pids_differ ? group->process->pid : 0);
        layout_cell(&table, "%s", devices_differ ? group->ledger->device : "");
        add_what_cell(&table, &rows->rows[at]);
        add_role_and_name(&table, group);
        layout_cell(&table, "%s", place);
        free(place);
    }
    layout_table(layout, &table);
    write_remainder(layout, rows);
    if (any_grows) {
        layout_paragraph(layout, LAYOUT_FAINT, "", "A + marks a group that keeps growing.");
    }
    if (any_untouched) {
        layout_paragraph(layout, LAYOUT_FAINT, "",
                         "Untouched blocks are mostly not resident, and rank by what may be.");
    }
}

struct quotes {
    struct layout_table table;
    const struct analysis_place *places[MOST_SOURCE_LINES];
    size_t count;
};

static void quote(struct quotes *quotes, const struct analysis_process *process,
                  const struct analysis_place *place)
{
    if (!place->file || quotes->count == MOST_SOURCE_LINES) {
        return;
    }
    for (size_t at = 0; at < quotes->count; at++) {
        if (quotes->places[at]->line == place->line &&
            strcmp(quotes->places[at]->file, place->file) == 0) {
            return;
        }
    }
    quotes->places[quotes->count++] = place;
    struct source_line line = analysis_source(process, place);
    if (line.state != SOURCE_WITHHELD) {
        char *name = phrase_place(place);
        layout_cell(&quotes->table, "%s", name);
        layout_cell(&quotes->table, "%s", source_describe(&line));
        free(name);
    }
}

static void write_source(const struct layout *layout, const struct analysis *analysis,
                         const struct rows *rows)
{
    static const struct layout_column columns[] = {{.least_width = 24, .keep_end = true},
                                                   {.least_width = 12}};
    struct quotes quotes = {{columns, COUNT_OF(columns)}};
    for (size_t at = 0; at < analysis->process_count; at++) {
        quote(&quotes, &analysis->processes[at], &analysis->processes[at].failure.place);
    }
    for (size_t at = 0; at < rows->count; at++) {
        quote(&quotes, rows->rows[at].group.process, &rows->rows[at].group.place);
    }
    fputs(quotes.table.cell_count ? "\n" : "", layout->out);
    layout_table(layout, &quotes.table);
}

static void point_to_peak(const struct layout *layout, const struct analysis *analysis)
{
    uint64_t most = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (process->file) {
            most = bytes_max(most, moment_freed_since_peak(process, moment_peak_mark(process)));
        }
    }
    char size[TEXT_SIZE_BYTES];
    if (most) {
        layout_paragraph(layout, LAYOUT_PLAIN, "  ",
                         "The peak held %s more. `--at peak` lists what was alive then.",
                         text_size(most, size));
    }
}

void render_text_groups(const struct layout *layout, const struct analysis *analysis)
{
    struct rows rows = rows_choose(analysis);
    point_to_peak(layout, analysis);
    fputs(analysis->shown_count ? "\n" : "", layout->out);
    write_table(layout, analysis, &rows);
    write_source(layout, analysis, &rows);
    free(rows.rows);
}
