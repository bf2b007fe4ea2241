#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/output.h"
#include "render/export.h"
#include "support/memory.h"

#define FORMAT_NAMES "pprof|perfetto|torch-snapshot|prometheus"

static const struct format {
    const char *name;
    void (*render)(FILE *out, const struct analysis *analysis);
    bool is_text;
    bool has_findings;
} FORMATS[] = {
    {"pprof", render_pprof},
    {"perfetto", render_perfetto},
    {"torch-snapshot", render_torch_snapshot},
    {"prometheus", render_prometheus, true, true},
};

static const struct format *find_format(const char *name)
{
    for (size_t at = 0; at < COUNT_OF(FORMATS); at++) {
        if (strcmp(FORMATS[at].name, name) == 0) {
            return &FORMATS[at];
        }
    }
    return NULL;
}

static int write_export(const struct analysis *analysis, const struct format *format,
                        const char *name)
{
    struct cli_output output;
    if (cli_output_open(&output, name) != CLI_OK) {
        return CLI_FAILED;
    }
    if (!format->is_text && isatty(fileno(output.file))) {
        return cli_wrong_usage("%s is binary, so it is not written to a terminal", format->name);
    }
    format->render(output.file, analysis);
    for (size_t at = 0; at < analysis->gap_count; at++) {
        cli_fail("incomplete: %s", analysis->gaps[at]);
    }
    return cli_output_close(&output);
}

static int export(int count, char **arguments)
{
    static const struct option known[] = {{"format", required_argument, NULL, 'f'},
                                          {"output", required_argument, NULL, 'o'},
                                          {"at", required_argument, NULL, 'a'},
                                          {0}};
    struct analysis_options options = {0};
    const struct format *format = NULL;
    const char *name = NULL;
    for (int option; (option = cli_next_option(count, arguments, "o:", known)) != -1;) {
        if (option == 'f' && !(format = find_format(optarg))) {
            return cli_wrong_usage("--format takes " FORMAT_NAMES ", not '%s'", optarg);
        }
        if (option == 'a') {
            options.at = cli_moment(optarg);
        }
        name = option == 'o' ? optarg : name;
    }
    if (!format || !name || !*name) {
        return cli_wrong_usage("export needs %s", format ? "-o FILE" : "--format " FORMAT_NAMES);
    }
    if (count - optind > 1) {
        return cli_wrong_usage("export takes one run, but got '%s' too", arguments[optind + 1]);
    }
    options.without_findings = !format->has_findings;
    char *error;
    struct analysis *analysis = analysis_open(arguments[optind], &options, &error);
    if (!analysis) {
        return cli_fail_with(error);
    }
    int status = write_export(analysis, format, name);
    analysis_free(analysis);
    return status;
}

const struct cli_command cli_export = {
    .name = "export",
    .summary = "Write a run in another tool's format",
    .arguments = "[RUN] --format " FORMAT_NAMES " -o FILE [--at end|peak|failure]",
    .help = "Writes a run for another tool. RUN is as for `memtally report`.\n"
            "\n"
            "Formats:\n"
            "  pprof           What was alive, by stack, for `pprof` and its viewers.\n"
            "  perfetto        The timeline and spans, for the Perfetto viewer.\n"
            "  torch-snapshot  The arrays and their stacks, for PyTorch's memory viewer.\n"
            "  prometheus      Gauges as text, for a textfile collector or a push gateway.\n"
            "\n"
            "Options:\n"
            "  --format NAME      One of the formats above.\n"
            "  -o, --output FILE  Where to write it; - is stdout. A file is replaced whole.\n"
            "  --at MOMENT        List what was alive at the end, the peak or the last\n"
            "                     failed allocation.\n"
            "\n"
            "Examples:\n"
            "  memtally export --format pprof --at peak -o peak.pb.gz\n"
            "  memtally export $(pgrep -f train.py) --format prometheus -o train.prom\n",
    .run = export,
};
