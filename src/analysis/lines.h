/* The listed bytes by source line, over all processes. */
#ifndef MEMTALLY_ANALYSIS_LINES_H
#define MEMTALLY_ANALYSIS_LINES_H

#include "analysis/analysis.h"

/* The groups with one place, kind and device. */
struct lines_line {
    const struct analysis_group *largest;
    uint64_t bytes;
    uint64_t count;
};

struct lines {
    struct lines_line *lines; /* largest first; the caller frees it */
    size_t count;
};

/* Analyse with a `top` of 0 for it, so that all native code is named. */
struct lines lines_of(const struct analysis *analysis);

#endif
