/*
 * The OBSERVER sections of a record. The first holds a struct observer_section. Each later one is
 * an array of cells. A cell is a loaded model or an open span, so their number follows the most
 * that were ever alive at once.
 *
 * Invariants, true after a kill at any instruction:
 *  - A cell is whole before its `key` is set, and is free when that is 0.
 *  - A change that spans several words has a number, and counts once `commit` has reached it.
 *    That covers queueing an event, dropping one, and moving a load's counts to its model's row.
 *  - Of two stamped copies, the valid one has the highest stamp that is <= commit.
 *  - Every other field changes by one aligned store, and is meaningful alone.
 *
 * Signed figures are MEMTALLY_UNKNOWN when they are not known. Text ends in a zero byte.
 */
#ifndef MEMTALLY_OBSERVER_FORMAT_H
#define MEMTALLY_OBSERVER_FORMAT_H

#include "memtally.h"
#include "record/format.h"

#define OBSERVER_OTHER_MODELS "(other models)"

enum {
    OBSERVER_VERSION = 1,
    OBSERVER_NAME_BYTES = 128,
    OBSERVER_QUEUE_LENGTH = 512,
    /* One more than the queue's length, so that a new event never overwrites a valid one. */
    OBSERVER_QUEUE_SLOTS = OBSERVER_QUEUE_LENGTH + 1,
    /* The last row takes the unloaded models that found no room. */
    OBSERVER_ROWS = 256,
    OBSERVER_HISTORY_LENGTH = 128,
    OBSERVER_HISTORY_LEAST_NS = 10000000,
    OBSERVER_FIRST_CELLS = 128,
    OBSERVER_MILESTONES = 64,
    OBSERVER_SECTION_BYTES = 14 * FORMAT_BLOCK_BYTES,
};

/* What a model has done, in one load or in many. */
struct observer_counts {
    int64_t compiles;
    int64_t executions;
    int64_t failures;
    /* The most that array bytes and block bytes rose within one span. */
    int64_t peak_array_bytes;
    int64_t peak_block_bytes;
    /* What an execution leaves behind for good, on average, once two have warmed it up. */
    int64_t growth_bytes;
    int64_t pool_in_use_bytes;
    int64_t pool_reserved_bytes;
    /* The most that one execution added to the pool, and that execution's number. */
    int64_t pool_growth_bytes;
    int64_t pool_growth_execution;
    /* Compiles, with those that no execution came between counted as one. */
    int64_t compile_rounds;
    /* How many executions the process had begun, of any model, at the first and last compile. */
    int64_t first_compile_at;
    int64_t last_compile_at;
    /* What each execution adds to a pool that keeps filling at one rate; otherwise 0. */
    int64_t pool_rise_bytes;
};

/* The best figure for how full the pool is. */
static inline int64_t counts_arena_bytes(const struct observer_counts *counts)
{
    return counts->pool_in_use_bytes >= 0 ? counts->pool_in_use_bytes : counts->pool_reserved_bytes;
}

struct observer_load {
    /* The change that moved `counts` to the model's row, or FORMAT_NEVER. */
    format_u64 unloaded;
    uint64_t id;
    int64_t weight; /* 0 unless it was chosen */
    int64_t remaining_bytes;
    struct observer_counts counts;
    int64_t executions_at_last_compile;
};

struct observer_span {
    /* The key of the load, whose cell has the name, or 0 for a phase. */
    uint64_t load;
    int64_t executions;
    uint64_t began_ns; /* monotonic */
    int64_t weight;    /* 0 unless it was sampled */
    struct memtally_memory before;
    /* Nonzero while an execution that has been dispatched waits for its turn. */
    uint64_t is_queued;
};

/* A span's kind is its enum memtally_event_kind. */
enum { OBSERVER_CELL_LOAD = 100 };

struct observer_cell {
    /* Keys rise in the order of opening. */
    format_u64 key;
    uint64_t kind;
    union {
        struct observer_load load;
        struct observer_span span;
        uint64_t reserved[30];
    };
    uint64_t writer[16];
    char name[OBSERVER_NAME_BYTES];
};

struct observer_row_copy {
    format_u64 stamp;
    uint64_t reserved;
    struct observer_counts counts;
};

/* The counts of the unloaded models of one name. It is unused while no copy is valid. */
struct observer_row {
    struct observer_row_copy copies[2];
    char name[OBSERVER_NAME_BYTES];
};

/* It holds an event when 0 < born <= commit < died. */
struct observer_slot {
    format_u64 born;
    format_u64 died;
    /* Until this monotonic time, repeats may still raise the event's count. */
    format_u64 merges_until_ns;
    /* Nonzero once the program has taken or written it. */
    format_u64 taken;
    struct memtally_event event;
};

/* In place of a reason: those that had been shipped, and so are lost to no one but a second store.
 */
enum { OBSERVER_DROPPED_AFTER_SHIPPING = MEMTALLY_NOT_LOGGED };

/* Events that were dropped before they were taken, by observer_loss_reason. */
struct observer_losses {
    format_u64 stamp;
    uint64_t events[MEMTALLY_REASON_OVERFLOW + 1];
};

/* One of the longest spans that have ended, for timelines. Like a cell, it is whole if it has a
 * key. */
struct observer_past_span {
    format_u64 key;
    uint64_t kind;     /* enum memtally_event_kind */
    uint64_t began_ns; /* monotonic */
    uint64_t ended_ns;
    int64_t peak_array_bytes;
    uint64_t reserved[3];
    char name[OBSERVER_NAME_BYTES];
};

struct observer_labels {
    format_u64 stamp;
    int64_t pressure_bytes;
    char release[64];
    char device_class[64];
    char tags[256];
};

/* Copies of an earlier run's events count with loss events: `ship` has another way to either. */
static inline unsigned observer_loss_reason(const struct memtally_event *event, uint64_t process_id)
{
    return event->process_id == process_id ? event->reason : MEMTALLY_REASON_OVERFLOW;
}

static inline uint64_t observer_count_lost(const struct observer_losses *losses)
{
    uint64_t lost = 0;
    for (unsigned reason = MEMTALLY_REASON_SAMPLED; reason <= MEMTALLY_REASON_OVERFLOW; reason++) {
        lost += losses->events[reason];
    }
    return lost;
}

struct observer_header {
    /* Set last: with 0, the section is not in use. */
    format_u32 version;
    uint32_t reserved_word;
    format_u64 commit;
    uint64_t process_id;
    /* The latest reading, and its monotonic time. */
    uint64_t read_ns;
    int64_t remaining_bytes;
    int64_t resident_bytes;
    /* `memtally ship` writes this: a store has the events that were born up to here. */
    format_u64 shipped;
    /* How many of the lost events a loss event has told of. */
    uint64_t told_losses;
    uint64_t reserved[8];
    struct observer_losses losses[2];
    struct observer_labels labels[2];
    /* The record's last event when the process began its execution number 2 to the index. */
    uint64_t milestone_events[OBSERVER_MILESTONES];
    unsigned char reserved_bytes[2528];
};

struct observer_section {
    struct observer_header header;
    struct observer_cell cells[OBSERVER_FIRST_CELLS];
    struct observer_row rows[OBSERVER_ROWS];
    struct observer_slot queue[OBSERVER_QUEUE_SLOTS];
    struct observer_past_span history[OBSERVER_HISTORY_LENGTH];
    /* The rest of the section is the writer's own. */
    uint64_t writer[];
};

_Static_assert(sizeof(struct memtally_event) == 1280, "the format is fixed");
_Static_assert(sizeof(struct observer_cell) == 512, "the format is fixed");
_Static_assert(sizeof(struct observer_row) == 384, "the format is fixed");
_Static_assert(sizeof(struct observer_header) == 4096, "the format is fixed");
_Static_assert(sizeof(struct observer_section) == 865568, "the format is fixed");

#endif
