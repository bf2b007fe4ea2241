/* The groups as a short table shows them: what matters first, and one line's shapes together. */
#ifndef MEMTALLY_ANALYSIS_ROWS_H
#define MEMTALLY_ANALYSIS_ROWS_H

#include "analysis/analysis.h"

struct row {
    /* The largest of its groups, with the bytes, count and growth of them all. */
    struct analysis_group group;
    size_t group_count;
    /* A bit for each dimension in which its groups differ. */
    uint64_t varying;
    uint64_t rank_bytes;
    size_t position; /* of its largest group */
};

struct rows {
    struct row *rows; /* the caller frees it */
    size_t count;
    uint64_t omitted_bytes;
    size_t omitted_groups;
};

/* The most of a group that can be resident, if it is mostly untouched; or else its bytes. */
uint64_t rows_rank_bytes(const struct analysis_group *group, const struct analysis *analysis);

/* At most `options.top` rows. With 0, each group has its own. */
struct rows rows_choose(const struct analysis *analysis);

#endif
