/*
 * Why an allocation failed. On a full device almost any part would have made room for the last
 * request, so a part other than the live arrays is blamed only if it is also large.
 */
#include <stdlib.h>

#include "analysis/gpu_internal.h"
#include "support/memory.h"
#include "text/text.h"
#include "watch/parts.h"

enum {
    /* As fractions: of the pool for its holes, and of the device for other processes. */
    LEAST_HOLES = 10,
    LEAST_OTHERS = 5,
    /* The most by which PyTorch rounds a request up when it asks the driver for a segment. */
    SEGMENT_SLACK_BYTES = 20 << 20,
};

#define SIZE(bytes) text_size(bytes, (char[TEXT_SIZE_BYTES]){0})

/* A breakdown with zeros for what is unknown. */
struct facts {
    uint64_t request;
    uint64_t total;
    uint64_t free;
    uint64_t live;
    uint64_t cached;
    uint64_t outside;
    uint64_t others;
    uint64_t unattributed;
    /* Something other than the device kept the pool from growing. */
    bool is_capped;
    /* The most that could ever have been had, or 0; and how much more could be had now. */
    uint64_t ceiling;
    uint64_t room;
};

static uint64_t known(uint64_t figure)
{
    return figure == FORMAT_UNKNOWN ? 0 : figure;
}

static struct facts facts_of(const struct gpu_failure *failure, bool is_in_pool,
                             uint64_t pool_limit)
{
    const struct gpu_breakdown *breakdown = &failure->breakdown;
    const uint64_t *parts = breakdown->parts;
    struct facts facts = {
        .request = known(failure->request_bytes),
        .total = known(breakdown->total_bytes),
        .free = bytes_over(breakdown->total_bytes, breakdown->used_bytes),
        .live = known(parts[GPU_PART_LIVE]) + known(parts[GPU_PART_ROUNDING]),
        .cached = known(parts[GPU_PART_CACHED]),
        .outside = bytes_max(known(parts[GPU_PART_OUTSIDE_POOL]), known(breakdown->driver_bytes)),
        .others = known(parts[GPU_PART_REST_OF_JOB]) + known(parts[GPU_PART_OTHER_PROCESSES]),
    };
    facts.unattributed = bytes_over(known(parts[GPU_PART_UNATTRIBUTED]), facts.outside);
    uint64_t allowed = bytes_over(pool_limit, facts.live + facts.cached);
    bool meets_limit = is_in_pool && pool_limit != FORMAT_UNKNOWN && allowed < facts.request &&
                       (allowed < facts.free || !facts.total);
    facts.is_capped =
        meets_limit || (is_in_pool && bytes_over(facts.free, facts.request) >= SEGMENT_SLACK_BYTES);
    facts.ceiling = meets_limit ? pool_limit : facts.total;
    facts.room = meets_limit ? allowed : facts.is_capped ? 0 : facts.free;
    return facts;
}

static enum gpu_cause find_cause(const struct facts *facts)
{
    if (facts->ceiling && facts->request > facts->ceiling) {
        return GPU_CAUSE_REQUEST_TOO_LARGE;
    }
    uint64_t lacking = bytes_over(facts->request, facts->room);
    bool holes_matter = facts->cached && facts->cached >= lacking &&
                        facts->cached >= (facts->live + facts->cached) / LEAST_HOLES;
    bool others_matter = !facts->is_capped && facts->others && facts->others >= lacking &&
                         facts->others >= facts->total / LEAST_OTHERS;
    if (others_matter && (!holes_matter || facts->others > facts->cached)) {
        return GPU_CAUSE_OTHER_PROCESSES;
    }
    if (holes_matter && (facts->is_capped || facts->unattributed <= facts->live + facts->cached)) {
        return GPU_CAUSE_FRAGMENTATION;
    }
    if (facts->is_capped ||
        (facts->live && facts->live >= bytes_max(facts->outside, facts->unattributed))) {
        return GPU_CAUSE_LIVE_ARRAYS;
    }
    if (facts->outside > facts->unattributed && facts->outside >= lacking) {
        return GPU_CAUSE_OUTSIDE_POOL;
    }
    return facts->request > facts->unattributed + facts->free && facts->total
               ? GPU_CAUSE_REQUEST_TOO_LARGE
               : GPU_CAUSE_UNKNOWN;
}

static char *explain_holes(const struct facts *facts, uint64_t hole_bytes)
{
    if (hole_bytes == FORMAT_UNKNOWN) {
        return must_format(
            "The cause is fragmentation: the pool had %s free, but not in one piece.",
            SIZE(facts->cached));
    }
    return must_format("The cause is fragmentation: the pool had %s free, %s its largest hole was "
                       "%s%s.",
                       SIZE(facts->cached), hole_bytes < facts->request ? "but" : "and",
                       SIZE(hole_bytes),
                       hole_bytes < facts->request
                           ? ""
                           : ", but that was kept for another stream, graph or size of block");
}

static char *explain(const struct gpu_failure *failure, const struct facts *facts)
{
    switch (failure->cause) {
    case GPU_CAUSE_LIVE_ARRAYS:
        return must_format("The cause is too many live arrays: they held %s, and the pool had %s "
                           "free.",
                           SIZE(facts->live), SIZE(facts->cached));
    case GPU_CAUSE_FRAGMENTATION:
        return explain_holes(facts, failure->breakdown.largest_hole_bytes);
    case GPU_CAUSE_OTHER_PROCESSES:
        return must_format("The cause is another process: %s of the GPU's %s was held by others%s.",
                           SIZE(facts->others), SIZE(facts->total),
                           failure->breakdown.parts[GPU_PART_REST_OF_JOB] > facts->others / 2
                               ? ", mostly in this job"
                               : "");
    case GPU_CAUSE_OUTSIDE_POOL:
        return must_format("The cause is memory outside any known pool: the process held %s of it.",
                           SIZE(facts->outside));
    case GPU_CAUSE_REQUEST_TOO_LARGE:
        return must_format("The cause is the request itself: %s, of a possible %s.",
                           SIZE(facts->request), SIZE(facts->ceiling));
    default:
        return facts->unattributed
                   ? must_format("The cause is unknown: %s was held by other processes or by this "
                                 "one's context, and the driver does not say which.",
                                 SIZE(facts->unattributed))
                   : must_format("The cause is unknown, for want of figures from the driver.");
    }
}

void gpu_explain(struct gpu_failure *failure, bool is_in_pool, uint64_t pool_limit_bytes)
{
    struct facts facts = facts_of(failure, is_in_pool, pool_limit_bytes);
    failure->cause = find_cause(&facts);
    char *sentence = explain(failure, &facts);
    if (!facts.is_capped || !facts.total) {
        failure->explanation = sentence;
        return;
    }
    bool has_limit = pool_limit_bytes != FORMAT_UNKNOWN;
    failure->explanation = must_format(
        "%s The GPU had %s free, but the pool was limited%s%s, as by a memory fraction.", sentence,
        SIZE(facts.free), has_limit ? " to " : "", has_limit ? SIZE(pool_limit_bytes) : "");
    free(sentence);
}
