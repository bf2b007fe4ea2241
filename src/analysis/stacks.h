/* The listed bytes by whole stack, for flame graphs and profiles. A group knows only one line. */
#ifndef MEMTALLY_ANALYSIS_STACKS_H
#define MEMTALLY_ANALYSIS_STACKS_H

#include "analysis/analysis.h"

/* Buffers with the same stack, module, label, operation, ledger and role. */
struct stacks_share {
    /* The largest group that has some of them. */
    const struct analysis_group *group;
    const struct reader_buffer *example;
    uint64_t bytes;
    uint64_t count;
};

struct stacks {
    struct stacks_share *shares; /* largest first; the caller frees it */
    size_t count;
};

/* Over all groups. */
struct stacks stacks_of_analysis(const struct analysis *analysis);
struct stacks stacks_of_group(const struct analysis_group *group);

/* As analysis_stack: innermost first. */
size_t stacks_frames(const struct stacks_share *share,
                     struct analysis_place frames[FORMAT_MAX_FRAMES]);
/* The dotted path of its part of a model, with no index folded, or NULL. */
const char *stacks_module(const struct stacks_share *share);
/* A frame's function, or else its binary, or else "(unknown)". */
const char *stacks_frame_name(const struct analysis_place *frame);
bool stacks_is_users(const struct analysis_place *frame);

#endif
