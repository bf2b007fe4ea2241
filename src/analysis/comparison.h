/* What changed between two runs, by line and by device. */
#ifndef MEMTALLY_ANALYSIS_COMPARISON_H
#define MEMTALLY_ANALYSIS_COMPARISON_H

#include "analysis/lines.h"

enum { COMPARISON_BEFORE, COMPARISON_AFTER, COMPARISON_SIDES };

struct comparison_line {
    /* NULL on the side that has nothing from this line. */
    const struct lines_line *sides[COMPARISON_SIDES];
    int64_t change_bytes;
};

/* Arrays on a device: the sum over all processes, and the highest peak of any. */
struct comparison_device {
    const char *name;
    uint64_t bytes[COMPARISON_SIDES];
    uint64_t peak_bytes[COMPARISON_SIDES];
};

struct comparison {
    const struct analysis *runs[COMPARISON_SIDES];
    struct lines lines[COMPARISON_SIDES];
    /* The lines whose bytes or count differ, largest change first. */
    struct comparison_line *changes;
    size_t change_count;
    size_t unchanged_count;
    struct comparison_device *devices;
    size_t device_count;
};

/* The analyses are as lines_of wants them, and outlast the comparison. */
struct comparison comparison_of(const struct analysis *before, const struct analysis *after);
void comparison_free(struct comparison *comparison);

/* ---- matching.c ---- */

/* For each line before, the same line after or NULL. The caller frees the array. */
const struct lines_line **comparison_match(const struct comparison *comparison);

#endif
