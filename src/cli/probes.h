/* Checks each runtime's hooks for `doctor`, by recording a small program that uses it. */
#ifndef MEMTALLY_CLI_PROBES_H
#define MEMTALLY_CLI_PROBES_H

#include <stddef.h>

enum probe_state { PROBE_WORKS, PROBE_ABSENT, PROBE_BROKEN };

enum { PROBE_COUNT = 7 };

/* The caller frees `version` and `words`. The first is for the interpreter itself. */
struct probe_result {
    const char *name;
    enum probe_state state;
    char *version;
    char *words;
};

/* `python` is a command line. Returns 0, or an errno value if nothing could be run. */
int probes_run(char **python, struct probe_result results[PROBE_COUNT]);

#endif
