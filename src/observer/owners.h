/*
 * Whose executions made the buffers that are alive. Sums cannot say: one model's output may be
 * freed just as another's is kept. A slot has no room for an owner, but it has the event of its
 * birth. So spans log which events were theirs, and now and then an audit goes over the slots.
 */
#ifndef MEMTALLY_OBSERVER_OWNERS_H
#define MEMTALLY_OBSERVER_OWNERS_H

#include "record/record.h"

/* Allocators and caches fill during the first executions, which is not growth. */
enum { WARM_UP_EXECUTIONS = 2 };

struct observer;
struct observer_cell;

struct owners_log {
    /* In order of event. */
    struct owners_stretch *stretches;
    size_t count;
    size_t capacity;
    uint64_t audited_slots;
    /* There was no memory for a stretch, so no figure can be trusted. */
    bool has_failed;
};

/* What a load has of this. */
struct owners_share {
    bool has_stretches;
    /* One of its executions ran beside another load's, on another thread. */
    bool has_rival;
    int64_t next_audit;
    /* As of its last audit, or MEMTALLY_UNKNOWN. */
    int64_t bytes_per_execution;
    /* Summed anew by each audit. */
    uint64_t kept_bytes;
};

/* Gives the record's events since `after_event` to the innermost open execution, if any. */
void owners_note_events(struct observer *observer, uint64_t after_event);
/* What an execution of the load leaves alive, on average, or MEMTALLY_UNKNOWN. It may audit. */
int64_t owners_bytes_per_execution(struct observer *observer, struct observer_cell *load);

#endif
