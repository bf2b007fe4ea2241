#include <stdlib.h>

#include "analysis/phrases.h"
#include "cli/cli.h"
#include "render/text.h"
#include "support/memory.h"

static void add_end(struct layout_table *table, const struct analysis_end *end)
{
    if (end->how == ANALYSIS_SIGNAL) {
        char *name = phrase_signal(end->signal);
        layout_cell(table, "%s", name);
        free(name);
    } else if (end->status >= 0) {
        layout_cell(table, "exit %d", end->status);
    } else {
        layout_cell(table, "%s", analysis_how_name(end->how));
    }
}

static void add_run(struct layout_table *table, const struct reader_run_entry *entry)
{
    char *error;
    struct analysis *analysis =
        analysis_open(entry->path, &(struct analysis_options){.headers_only = true}, &error);
    layout_cell(table, "%s", entry->id);
    if (!analysis) {
        free(error);
        layout_cell(table, "unreadable");
        while (table->cell_count % table->column_count) {
            layout_cell(table, "%s", "");
        }
        return;
    }
    char duration[PHRASE_DURATION_BYTES];
    uint64_t duration_ns = analysis_duration_ns(analysis);
    const struct analysis_device *device = analysis->highest_device;
    add_end(table, &analysis->end);
    layout_cell(table, "%s",
                duration_ns == FORMAT_UNKNOWN ? "?" : phrase_duration(duration_ns, duration));
    if (device) {
        layout_size_cell(table, device->peak_array_bytes);
    } else {
        layout_cell(table, "-");
    }
    layout_cell(table, "%s", analysis->title ? analysis->title : "?");
    analysis_free(analysis);
}

static int list_runs(int count, char **arguments)
{
    static const struct layout_column columns[] = {{"run"},
                                                   {"end"},
                                                   {"time", .align_right = true},
                                                   {"array peak", .align_right = true},
                                                   {"program", .least_width = 12}};
    cli_next_option(count, arguments, "", (struct option[]){{0}});
    if (optind < count) {
        return cli_wrong_usage("ls takes no arguments, but got '%s'", arguments[optind]);
    }
    char *error;
    struct reader_run_index *index = reader_index_runs(&error);
    if (!index) {
        return cli_fail_with(error);
    }
    struct layout layout = layout_for(stdout);
    struct layout_table table = {columns, COUNT_OF(columns)};
    for (size_t at = 0; at < index->count; at++) {
        add_run(&table, &index->entries[at]);
    }
    layout_table(&layout, &table);
    if (!index->count) {
        layout = layout_for(stderr);
        layout_paragraph(&layout, LAYOUT_PLAIN, "", "There are no runs in %s.", index->root);
    }
    reader_index_free(index);
    return CLI_OK;
}

const struct cli_command cli_ls = {
    .name = "ls",
    .summary = "List the runs, newest first",
    .arguments = "",
    .help = "Lists the runs under MEMTALLY_DIR, by default $XDG_STATE_HOME/memtally, newest\n"
            "first. An id begins with its run's date and time, in UTC.\n"
            "\n"
            "Examples:\n"
            "  memtally ls\n"
            "  MEMTALLY_DIR=/scratch/runs memtally ls\n",
    .run = list_runs,
};
