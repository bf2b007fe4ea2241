/* The spans that a run's records can place in time. */
#ifndef MEMTALLY_ANALYSIS_INTERVALS_H
#define MEMTALLY_ANALYSIS_INTERVALS_H

#include "analysis/analysis.h"

struct interval {
    const struct analysis_process *process;
    const char *kind; /* "compile", "execute" or "phase" */
    const char *name;
    /* Since the run began. One that is open lasts until its process's end, or now. */
    uint64_t begin_ns;
    uint64_t end_ns;
    uint64_t peak_array_bytes;
    /* Spans of one process that overlap have different lanes, numbered from 0. */
    unsigned lane;
    bool is_open;
    bool has_failed;
};

struct intervals {
    struct interval *intervals; /* by process, then by time; the caller frees it */
    size_t count;
};

struct intervals intervals_of(const struct analysis *analysis);

#endif
