/*
 * Tells an arena that keeps filling from one that has warmed up. An arena hides its blocks and
 * grows in ever larger steps, but it was full just before each, and those points lie on a line.
 */
#ifndef MEMTALLY_OBSERVER_ARENAS_H
#define MEMTALLY_OBSERVER_ARENAS_H

#include "observer/format.h"

/* How full the arena was at an execution. */
struct arena_point {
    int64_t execution;
    int64_t bytes;
};

/* What a load has of this. All zeros is an arena that has not been seen. */
struct arena_trend {
    /* The ends of the latest stretches that rose at one rate, and how many those are. */
    struct arena_point first;
    struct arena_point last;
    int64_t highest_bytes;
    /* At that rate, it must have grown again by this execution. */
    int64_t due_execution;
    unsigned stretches;
};

/* Takes the arena's size after an execution, and sets `pool_rise_bytes`. */
void arena_follow(struct arena_trend *trend, struct observer_counts *counts, int64_t bytes);

#endif
