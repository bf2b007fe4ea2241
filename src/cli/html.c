#include "render/html.h"

#include <stdlib.h>

#include "cli/cli.h"
#include "cli/output.h"
#include "support/memory.h"

int cli_write_html(const char *run, struct analysis_options options, const char *name)
{
    char *error;
    options.top = HTML_GROUPS;
    options.fold_indices = true;
    struct analysis *analysis = analysis_open(run, &options, &error);
    if (!analysis) {
        return cli_fail_with(error);
    }
    struct cli_output output;
    if (cli_output_open(&output, name) != CLI_OK) {
        analysis_free(analysis);
        return CLI_FAILED;
    }
    struct html_report *report = html_begin(analysis);
    /* By its path, since another run may have become the newest. */
    char *path = must_format("%s", analysis->run->path);
    analysis_free(analysis);
    options.at = options.at == ANALYSIS_AT_PEAK ? ANALYSIS_AT_DEFAULT : ANALYSIS_AT_PEAK;
    options.without_findings = options.at == ANALYSIS_AT_PEAK;
    if ((analysis = analysis_open(path, &options, &error))) {
        html_add_moment(report, analysis);
        analysis_free(analysis);
    } else {
        cli_fail("the page shows one moment alone: %s", error);
        free(error);
    }
    free(path);
    html_finish(output.file, report);
    return cli_output_close(&output);
}
