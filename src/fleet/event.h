/*
 * The one schema of every store. docs/fleet-stores.md describes the columns. Whatever is not
 * listed here, such as an error's message, cannot leave the machine.
 */
#ifndef MEMTALLY_FLEET_EVENT_H
#define MEMTALLY_FLEET_EVENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "memtally.h"

/* Of the tables. A later version may add columns, and must keep the meaning of these. */
enum { FLEET_VERSION = 1 };

enum column_type {
    /* Worked out from the others for the sake of queries: 0 to 65,535, or any number. */
    COLUMN_SMALL_KEY,
    COLUMN_KEY,
    COLUMN_FLAG,
    COLUMN_ID,
    COLUMN_NUMBER,
    /* Null when negative. */
    COLUMN_FIGURE,
    /* Null when empty. */
    COLUMN_TEXT,
};

/* SQLite reads a row from its start, so what `fleet` adds up comes first. */
#define EVENT_COLUMNS(X)                                                                           \
    X(SMALL_KEY, lane)                                                                             \
    X(KEY, cohort)                                                                                 \
    X(NUMBER, time_us)                                                                             \
    X(ID, load_id)                                                                                 \
    X(NUMBER, load_weight)                                                                         \
    X(FIGURE, executions)                                                                          \
    X(NUMBER, weight)                                                                              \
    X(NUMBER, count)                                                                               \
    X(SMALL_KEY, peak_bin)                                                                         \
    X(SMALL_KEY, remaining_bin)                                                                    \
    X(SMALL_KEY, step)                                                                             \
    X(FLAG, failed)                                                                                \
    X(FLAG, oom)                                                                                   \
    X(ID, process_id)                                                                              \
    X(ID, event_id)                                                                                \
    X(SMALL_KEY, authority)                                                                        \
    X(TEXT, tags)                                                                                  \
    X(TEXT, kind)                                                                                  \
    X(TEXT, reason)                                                                                \
    X(TEXT, name)                                                                                  \
    X(TEXT, release)                                                                               \
    X(TEXT, device_class)                                                                          \
    X(TEXT, error_type)                                                                            \
    X(FIGURE, duration_ns)                                                                         \
    X(FIGURE, remaining_at_load_bytes)                                                             \
    X(FIGURE, before_remaining_bytes)                                                              \
    X(FIGURE, before_resident_bytes)                                                               \
    X(FIGURE, before_array_bytes)                                                                  \
    X(FIGURE, before_block_bytes)                                                                  \
    X(FIGURE, after_remaining_bytes)                                                               \
    X(FIGURE, after_resident_bytes)                                                                \
    X(FIGURE, after_array_bytes)                                                                   \
    X(FIGURE, after_block_bytes)                                                                   \
    X(FIGURE, peak_resident_bytes)                                                                 \
    X(FIGURE, peak_array_bytes)                                                                    \
    X(FIGURE, peak_block_bytes)                                                                    \
    X(FIGURE, pool_in_use_bytes)                                                                   \
    X(FIGURE, pool_reserved_bytes)                                                                 \
    /* Only endings and losses have the rest. */                                                   \
    X(FLAG, worker)                                                                                \
    X(KEY, death)                                                                                  \
    X(FIGURE, lost_events)                                                                         \
    X(FIGURE, lost_records)                                                                        \
    X(TEXT, end_how)                                                                               \
    X(TEXT, end_oom)                                                                               \
    X(TEXT, end_open_kind)                                                                         \
    X(FIGURE, end_signal)                                                                          \
    X(FIGURE, end_status)                                                                          \
    X(TEXT, host)                                                                                  \
    X(TEXT, run)                                                                                   \
    X(TEXT, program)                                                                               \
    X(TEXT, site_file)                                                                             \
    X(FIGURE, site_line)                                                                           \
    X(TEXT, site_dtype)                                                                            \
    X(TEXT, site_shape)                                                                            \
    X(FIGURE, site_bytes)                                                                          \
    X(TEXT, top_groups)

/* Text is valid UTF-8, and never NULL. */
struct event {
#define DECLARE(type, name) DECLARE_##type name;
#define DECLARE_SMALL_KEY int64_t
#define DECLARE_KEY int64_t
#define DECLARE_FLAG int64_t
#define DECLARE_ID int64_t
#define DECLARE_NUMBER int64_t
#define DECLARE_FIGURE int64_t
#define DECLARE_TEXT const char *
    EVENT_COLUMNS(DECLARE)
#undef DECLARE
};

enum column_index {
#define NUMBER_COLUMN(type, name) COLUMN_OF_##name,
    EVENT_COLUMNS(NUMBER_COLUMN)
#undef NUMBER_COLUMN
        COLUMN_COUNT
};

struct column {
    const char *name;
    enum column_type type;
    size_t offset;
};

extern const struct column event_columns[COLUMN_COUNT];

static inline int64_t event_number(const struct event *event, const struct column *column)
{
    return *(const int64_t *)((const char *)event + column->offset);
}

static inline const char *event_text(const struct event *event, const struct column *column)
{
    return *(const char *const *)((const char *)event + column->offset);
}

/* What an event is to a query. Every copy of an event has the same lane. */
enum lane {
    LANE_SAMPLED,
    LANE_PRESSURE,
    LANE_FAILED,
    LANE_UNLOAD,
    LANE_END,
    /* Lost events or records or, with neither, a run pruned unshipped. No filter hides these. */
    LANE_LOSS,
    LANE_PHASE,
};

/* Of two copies of an ending, the store keeps the one whose teller knew more. */
enum authority { AUTHORITY_APP, AUTHORITY_LIVE_RUN, AUTHORITY_FINISHED_RUN };

/* What a rate is per. A failed compile or execution also fails its load. */
enum unit { UNIT_COMPILE, UNIT_EXECUTION, UNIT_LOAD, UNIT_RUN, UNIT_COUNT };

/*
 * A bin is a series and a rounded size. A cohort, the hash of a name, release and device class,
 * leaves its low bits free so that a query can add a bin to it and group by one number.
 */
enum { BIN_BITS = 16, BIN_SIZE_BITS = 12 };
enum measure { MEASURE_PEAK, MEASURE_REMAINING };

static inline unsigned bin_series(enum unit unit, enum measure measure, bool sampled)
{
    return (unsigned)unit << 2 | (unsigned)measure << 1 | sampled;
}

static inline enum measure bin_measure(unsigned bin)
{
    return bin >> (BIN_SIZE_BITS + 1) & 1;
}

/* The size that a bin stands for, to within 1%, or MEMTALLY_UNKNOWN. */
int64_t bin_bytes(unsigned bin);

/* An event in which nothing is known. */
const struct event *event_blank_row(void);
/* The result points into `observed`. */
struct event event_from_observer(const struct memtally_event *observed);
/* Sets `oom` from a failure's type and message. This is the last use of the message. */
void event_judge_failure(struct event *event, const char *message);
/* Fills in the keys, once the text is final. */
void event_derive_keys(struct event *event);

#endif
