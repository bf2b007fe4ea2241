#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "cli/cli.h"
#include "cli/probes.h"
#include "memtally.h"
#include "os/limits.h"
#include "render/layout.h"
#include "runs/runs.h"
#include "support/memory.h"
#include "text/text.h"

#define FINE "  ok       "
#define ABSENT "  -        "
#define UNSURE "  unknown  "
#define BROKEN "  BROKEN   "

static bool check_records(const struct layout *layout)
{
    char root[OS_PATH_BYTES];
    char run[OS_PATH_BYTES];
    char local[OS_PATH_BYTES];
    layout_paragraph(layout, LAYOUT_STRONG, "", "Records");
    int error = runs_root(NULL, root);
    if (error) {
        layout_paragraph(layout, LAYOUT_ALARM, BROKEN,
                         "Set MEMTALLY_DIR or HOME to a folder in which to keep runs.");
        return false;
    }
    if ((error = runs_create_unpruned(NULL, run))) {
        layout_paragraph(layout, LAYOUT_ALARM, BROKEN,
                         "Runs cannot be written to %s: %s. Set MEMTALLY_DIR to another folder.",
                         root, strerror(error));
        return false;
    }
    layout_paragraph(layout, LAYOUT_PLAIN, FINE, "Runs go to %s", root);
    if (runs_is_linked(run, local)) {
        *strrchr(local, '/') = '\0';
        layout_paragraph(layout, LAYOUT_PLAIN, FINE,
                         "That file system is not safe to map, so live runs wait in %s", local);
    }
    runs_remove(run);
    return true;
}

static void check_limit(const struct layout *layout)
{
    struct os_remaining remaining;
    os_remaining_memory(&remaining, true);
    layout_paragraph(layout, LAYOUT_STRONG, "", "Limit");
    if (remaining.kind == OS_LIMIT_UNKNOWN) {
        layout_paragraph(layout, LAYOUT_WARNING, UNSURE, "No limit on memory can be read.");
        return;
    }
    struct watch_limit limit = {0, remaining.bytes, remaining.limit_bytes, remaining.kind};
    memcpy(limit.where, remaining.where, sizeof limit.where);
    char *words = job_phrase_limit(&limit);
    char size[TEXT_SIZE_BYTES];
    layout_paragraph(layout, remaining.partial ? LAYOUT_WARNING : LAYOUT_PLAIN,
                     remaining.partial ? UNSURE : FINE, "%s is left under %s.%s",
                     text_size(remaining.bytes, size), words,
                     remaining.partial ? " The cgroup cannot be read, and may allow less." : "");
    free(words);
}

static bool check_runtimes(const struct layout *layout, char **python)
{
    static const char *const leads[] = {FINE, ABSENT, BROKEN};
    static const enum layout_tone tones[] = {LAYOUT_PLAIN, LAYOUT_FAINT, LAYOUT_ALARM};
    struct probe_result results[PROBE_COUNT];
    layout_paragraph(layout, LAYOUT_STRONG, "", "Runtimes, as seen by %s", *python);
    int error = probes_run(python, results);
    if (error) {
        layout_paragraph(layout, LAYOUT_ALARM, BROKEN,
                         "The checks need a temporary folder, and TMPDIR gives none: %s",
                         strerror(error));
        return false;
    }
    bool works = true;
    bool has_python = *results[0].version;
    for (struct probe_result *result = results; result < results + PROBE_COUNT; result++) {
        if (has_python || result == results) {
            layout_paragraph(layout, tones[result->state], leads[result->state], "%s%s%s: %s",
                             result->name, *result->version ? " " : "", result->version,
                             result->words);
        }
        works &= result->state != PROBE_BROKEN;
        free(result->version);
        free(result->words);
    }
    return works;
}

static int doctor(int count, char **arguments)
{
    cli_next_option(count, arguments, "+", (struct option[]){{0}});
    struct layout layout = layout_for(stdout);
    puts("memtally " MEMTALLY_VERSION "\n");
    bool works = check_records(&layout);
    check_limit(&layout);
    works &=
        check_runtimes(&layout, optind < count ? arguments + optind : (char *[]){"python3", NULL});
    return works ? CLI_OK : CLI_FAILED;
}

const struct cli_command cli_doctor = {
    .name = "doctor",
    .summary = "Check the hooks, the memory limit and where records go",
    .arguments = "[-- PYTHON]",
    .help = "Says where records go and which memory limit binds. Then it records a small\n"
            "program for each runtime that PYTHON has, and says whether its hooks work. The\n"
            "default is python3. It exits with 1 if anything is broken; a runtime that is not\n"
            "installed is no fault.\n"
            "\n"
            "Examples:\n"
            "  memtally doctor\n"
            "  memtally doctor -- .venv/bin/python\n",
    .run = doctor,
};
