#include <stdint.h>

#include "cli/cli.h"
#include "cli/output.h"
#include "render/comparison.h"
#include "render/text.h"

static int compare(char **names, const struct analysis_options *options, size_t top, bool as_json)
{
    char *error;
    struct analysis *before = analysis_open(names[0], options, &error);
    if (!before) {
        return cli_fail_with(error);
    }
    struct analysis *after = analysis_open(names[1], options, &error);
    if (after) {
        struct comparison comparison = comparison_of(before, after);
        size_t shown = top && top < comparison.change_count ? top : comparison.change_count;
        (as_json ? render_comparison_json : render_comparison_text)(stdout, &comparison, shown);
        comparison_free(&comparison);
        analysis_free(after);
    }
    analysis_free(before);
    return after ? CLI_OK : cli_fail_with(error);
}

static int diff(int count, char **arguments)
{
    static const struct option known[] = {{"at", required_argument, NULL, 'a'},
                                          {"top", required_argument, NULL, 't'},
                                          {"json", no_argument, NULL, 'j'},
                                          {0}};
    struct analysis_options options = {.fold_indices = true, .without_findings = true};
    size_t top = SIZE_MAX;
    bool as_json = false;
    for (int option; (option = cli_next_option(count, arguments, "", known)) != -1;) {
        if (option == 'a') {
            options.at = cli_moment(optarg);
        }
        if (option == 't' && !cli_parse_count(optarg, &top)) {
            return cli_wrong_usage("--top takes a whole number, not '%s'", optarg);
        }
        as_json |= option == 'j';
    }
    if (count - optind != 2) {
        return cli_wrong_usage("diff takes two runs, but got %d", count - optind);
    }
    top = top == SIZE_MAX && !as_json ? RENDER_TEXT_TOP : top;
    return compare(arguments + optind, &options, top, as_json);
}

const struct cli_command cli_diff = {
    .name = "diff",
    .summary = "Show what changed between two runs, by line",
    .arguments = "RUN RUN [--at end|peak|failure] [--top N] [--json]",
    .help = "Shows which lines hold more or less memory in the second run than in the first.\n"
            "A line is followed when it moves, and a file when its folder changes. Each RUN\n"
            "is as for `memtally report`.\n"
            "\n"
            "Options:\n"
            "  --at MOMENT  Compare what was alive at the end, the peak or the last failed\n"
            "               allocation.\n"
            "  --top N      List the N largest changes; 0 lists all. The default is 12, or\n"
            "               all with --json.\n"
            "  --json       Write JSON.\n"
            "\n"
            "Examples:\n"
            "  memtally diff runs/before runs/after\n"
            "  memtally diff runs/before runs/after --at peak --json\n",
    .run = diff,
};
