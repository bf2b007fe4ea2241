#include "analysis/analysis.h"
#include "support/memory.h"

const char *analysis_how_name(enum analysis_how how)
{
    static const char *const names[] = {"running", "exit", "signal", "vanished"};
    return names[how];
}

const char *analysis_moment_name(enum analysis_moment moment)
{
    static const char *const names[] = {"end", "end", "peak", "failure"};
    return names[moment];
}

const char *analysis_kind_name(enum format_kind kind)
{
    static const char *const names[] = {"array", "heap", "mapping", "pool", "driver", "mapping"};
    return names[kind];
}

const char *analysis_role_name(enum format_role role)
{
    static const char *const names[] = {
        NULL,     "parameter", "gradient", "optimizer_state", "saved_for_backward",
        "buffer", "temporary"};
    return (size_t)role < COUNT_OF(names) ? names[role] : NULL;
}

const char *analysis_cause_name(enum analysis_cause cause)
{
    static const char *const names[] = {"kept_graph",    "kept_arrays",   "outside_arrays",
                                        "idle_pool",     "fragmentation", "repeated_compiles",
                                        "worker_copies", "does_not_fit",  "shared_gpu"};
    return names[cause];
}

const char *analysis_finding_kind(enum analysis_cause cause)
{
    return cause <= ANALYSIS_OUTSIDE_ARRAYS ? "growth" : analysis_cause_name(cause);
}
