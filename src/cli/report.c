#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/output.h"
#include "render/json.h"
#include "render/text.h"
#include "runs/runs.h"
#include "support/memory.h"

enum { JSON_TOP = 100 };

enum analysis_moment cli_moment(const char *text)
{
    for (enum analysis_moment at = ANALYSIS_AT_END; at <= ANALYSIS_AT_FAILURE; at++) {
        if (strcmp(text, analysis_moment_name(at)) == 0) {
            return at;
        }
    }
    exit(cli_wrong_usage("--at takes end, peak or failure, not '%s'", text));
}

static int print_report(const char *run, struct analysis_options options, bool as_json)
{
    if (options.top == SIZE_MAX) {
        options.top = as_json ? JSON_TOP : RENDER_TEXT_TOP;
    }
    options.fold_indices = !as_json;
    char *error;
    struct analysis *analysis = analysis_open(run, &options, &error);
    if (!analysis) {
        return cli_fail_with(error);
    }
    (as_json ? render_json : render_text)(stdout, analysis);
    if (analysis->end.how != ANALYSIS_RUNNING && runs_is_name(analysis->run->id)) {
        runs_mark(analysis->run->path, RUNS_REPORTED);
    }
    analysis_free(analysis);
    return CLI_OK;
}

/* The list points into `*texts`, and the caller frees both. Says why if it returns NULL. */
static struct source_cell *read_cells(const char *path, json_t **texts)
{
    json_error_t error;
    *texts = strcmp(path, "-") ? json_load_file(path, 0, &error) : json_loadf(stdin, 0, &error);
    if (!json_is_object(*texts)) {
        cli_fail("--cells needs a JSON object: %s", *texts ? "this is a list" : error.text);
        return NULL;
    }
    struct source_cell *cells = must_allocate(json_object_size(*texts) + 1, sizeof *cells);
    struct source_cell *next = cells;
    const char *name;
    json_t *text;
    json_object_foreach(*texts, name, text)
    {
        if (!json_is_string(text)) {
            cli_fail("--cells needs a string for '%s'", name);
            free(cells);
            return NULL;
        }
        *next++ = (struct source_cell){name, json_string_value(text)};
    }
    return cells;
}

static int report(int count, char **arguments)
{
    static const struct option known[] = {
        {"at", required_argument, NULL, 'a'},    {"top", required_argument, NULL, 't'},
        {"json", no_argument, NULL, 'j'},        {"html", required_argument, NULL, 'H'},
        {"cells", required_argument, NULL, 'c'}, {0}};
    struct analysis_options options = {.top = SIZE_MAX};
    bool as_json = false;
    const char *page = NULL;
    const char *cells_path = NULL;
    for (int option; (option = cli_next_option(count, arguments, "", known)) != -1;) {
        if (option == 'a') {
            options.at = cli_moment(optarg);
        }
        if (option == 't' && !cli_parse_count(optarg, &options.top)) {
            return cli_wrong_usage("--top takes a whole number, not '%s'", optarg);
        }
        as_json |= option == 'j';
        page = option == 'H' ? optarg : page;
        cells_path = option == 'c' ? optarg : cells_path;
    }
    if (count - optind > 1) {
        return cli_wrong_usage("report takes one run, but got '%s' too", arguments[optind + 1]);
    }
    if (page && as_json) {
        return cli_wrong_usage("--json and --html cannot be combined");
    }
    json_t *texts = NULL;
    struct source_cell *cells = cells_path ? read_cells(cells_path, &texts) : NULL;
    options.cells = cells;
    int status = CLI_FAILED;
    if (cells || !cells_path) {
        status = page ? cli_write_html(arguments[optind], options, page)
                      : print_report(arguments[optind], options, as_json);
    }
    free(cells);
    json_decref(texts);
    return status;
}

bool cli_print_closing(const char *run_path, bool quiet)
{
    char *error;
    struct analysis_options options = {.headers_only = true};
    struct analysis *analysis = analysis_open(run_path, &options, &error);
    bool is_full = analysis && job_needs_attention(analysis);
    if (is_full || (analysis && !quiet)) {
        analysis_free(analysis);
        options =
            (struct analysis_options){.top = is_full ? RENDER_TEXT_TOP : 1, .fold_indices = true};
        analysis = analysis_open(run_path, &options, &error);
    }
    if (!analysis) {
        cli_fail_with(error);
        return false;
    }
    if (is_full) {
        fprintf(stderr, "\nmemtally report %s\n\n", analysis->run->id);
        render_text(stderr, analysis);
    } else if (!quiet) {
        render_text_brief(stderr, analysis);
    }
    analysis_free(analysis);
    return true;
}

const struct cli_command cli_report = {
    .name = "report",
    .summary = "Show what held memory in a run, live or ended",
    .arguments = "[RUN] [--at end|peak|failure] [--top N] [--json | --html FILE]",
    .help = "Shows how a run ended and what held its memory. RUN is an id or the start of\n"
            "one, a path, or a live pid. Left out, it is the newest run.\n"
            "\n"
            "Options:\n"
            "  --at MOMENT  List what was alive at the end, the peak or the last failed\n"
            "               allocation. The default is the end, or a failure that caused it.\n"
            "  --top N      List the N largest groups; 0 lists all. The default is 12, or\n"
            "               100 with --json.\n"
            "  --json       Write JSON.\n"
            "  --html FILE  Write a page that works offline, with a timeline, a flame graph\n"
            "               and a table of up to 1,000 groups; - is stdout.\n"
            "  --cells FILE\n"
            "               Quote code that is in no file, such as a notebook's, from this\n"
            "               JSON object of names and texts; - is stdin.\n"
            "\n"
            "Examples:\n"
            "  memtally report --at peak\n"
            "  memtally report --html report.html\n"
            "  memtally report $(pgrep -f train.py) --json --top 0\n",
    .run = report,
};
