/*
 * A checked copy of what the observer left in a record, live or dead. The record is untrusted.
 * It is in the library because a program reads its own previous run.
 */
#ifndef MEMTALLY_OBSERVER_SNAPSHOT_H
#define MEMTALLY_OBSERVER_SNAPSHOT_H

#include <stdbool.h>

#include "observer/format.h"

struct observer_open_span {
    enum memtally_event_kind kind;
    char name[OBSERVER_NAME_BYTES];
    uint64_t key;
    struct observer_span span;
    /* All zeros for a phase. */
    struct observer_load load;
};

struct observer_model {
    char name[OBSERVER_NAME_BYTES];
    struct observer_counts counts;
};

struct observer_queued {
    struct memtally_event event;
    uint64_t order;
    /* The program has taken or written it. */
    bool taken;
    /* Its count may still rise, so it must not be shipped yet. Never so once the process ends. */
    bool unsettled;
};

struct observer_snapshot {
    /* Oldest first, so the innermost is last. */
    struct observer_open_span *spans;
    size_t span_count;
    /* One for each name, loaded or not, in order of name. */
    struct observer_model *models;
    size_t model_count;
    /* As in the header: 0 for one that has not been reached. */
    uint64_t milestone_events[OBSERVER_MILESTONES];
    /* Oldest first. Once the process has ended, the final counts of chosen loads follow. */
    struct observer_queued *events;
    size_t event_count;
    /* The longest spans that have ended, of 10 ms or more, in order of beginning. */
    struct observer_past_span history[OBSERVER_HISTORY_LENGTH];
    size_t history_count;
    struct observer_losses losses;
    /* Of those, the ones that no loss event has told of. */
    uint64_t untold_losses;
    /* Where the record has observer_header.shipped, or 0. */
    uint64_t shipped_offset;
    /* How the process ended, as far as its record tells. Meaningless while it runs. */
    struct memtally_event ending;
};

/*
 * Reads the record whose `size` bytes are at `record`. One that never had a span gives empty lists
 * and an ending. Returns NULL when out of memory, or if `size` cannot hold a header.
 */
struct observer_snapshot *observer_snapshot_read(const void *record, size_t size, bool running);
void observer_snapshot_free(struct observer_snapshot *snapshot);

/* The names that JSON uses: "compile", "pressure" and so on. NULL if there is no such value. */
const char *observer_kind_name(unsigned kind);
const char *observer_reason_name(unsigned reason);

#endif
