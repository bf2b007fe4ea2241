/*
 * Tells buffers that pile up from those that are steady. A record has no history, but each live
 * buffer has the event of its birth, and a leak's births run evenly up to the present.
 */
#ifndef MEMTALLY_ANALYSIS_GROWTH_H
#define MEMTALLY_ANALYSIS_GROWTH_H

#include "analysis/analysis.h"

enum { GROWTH_QUARTERS = 4 };

/* The live buffers in one ledger that come from one stack. */
struct growth_series {
    format_ref site;
    format_ref operation;
    uint8_t ledger;
    bool is_growing;
    bool has_parameters;
    uint32_t next_of_site; /* one more than an index, or 0 */
    uint32_t count;
    /* One call may make several buffers, so small companions are not counted as passes. */
    uint32_t passes;
    uint64_t bytes;
    uint64_t saved_bytes;
    uint64_t largest_bytes;
    uint64_t first_born;
    uint64_t last_born;
    uint32_t passes_in[GROWTH_QUARTERS];
};

struct growth {
    struct growth_series *series;
    size_t count;
    uint32_t *first_of_site;
    /* Of the arrays, or NULL. */
    const struct reader_buffer *largest;
    /* There are more gradients than the parameters could have. */
    bool has_spare_gradients;
    /* The birth of the newest array, leaving out the temporary space of running functions. */
    uint64_t last_result_born;
};

/* For a process that has been listed. Free the result with growth_free. */
struct growth growth_find(struct analysis_process *process);
void growth_free(struct growth *growth);
/* Sets the rates of the process's groups, from the series that are marked as growing. */
void growth_rate_groups(struct analysis *analysis, const struct analysis_process *process,
                        const struct growth *growth);
/* The time from an event to the one that is listed, or FORMAT_UNKNOWN. */
uint64_t growth_ns_since(const struct analysis_process *process, uint64_t event);
/* `bytes` over `nanoseconds`, which may be FORMAT_UNKNOWN, as the result then is. */
uint64_t growth_per_second(uint64_t bytes, uint64_t nanoseconds);

#endif
