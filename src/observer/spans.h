/* What the quick path of spans.c shares with the slow one of logging.c. */
#ifndef MEMTALLY_OBSERVER_SPANS_H
#define MEMTALLY_OBSERVER_SPANS_H

#include "observer/observer.h"

struct span_failure {
    const char *type;
    const char *message;
};

/* The most that each sum rose within a span. */
struct span_peaks {
    int64_t bytes[OBSERVER_SUMS];
};

static inline struct memtally_memory span_memory_now(const struct observer *observer)
{
    return (struct memtally_memory){
        .remaining_bytes = observer->reading.remaining_bytes,
        .resident_bytes = observer->reading.resident_bytes,
        .array_bytes = observer_sum(observer, RECORD_SUM_ARRAYS),
        .block_bytes = observer_sum(observer, RECORD_SUM_BLOCKS),
    };
}

/* Takes the span off the list of open ones and adds it to its load's counts. */
struct span_peaks span_account(struct observer *observer, struct observer_cell *cell,
                               struct memtally_span_result *result);
/* Frees the cell of a span that has been accounted for. */
void span_release(struct observer *observer, struct observer_cell *cell);

/* Each finishes its call's work, and lets go of the lock. */
void span_begin_slowly(struct observer *observer, struct observer_cell *cell, uint64_t now_ns);
int span_end_slowly(struct observer *observer, struct observer_cell *cell, uint64_t now_ns,
                    const struct span_failure *failure, struct memtally_span_result *result);

#endif
