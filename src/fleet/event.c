#include "fleet/event.h"

#include <string.h>

#include "fleet/containers.h"
#include "observer/snapshot.h"
#include "support/memory.h"

const struct column event_columns[COLUMN_COUNT] = {
#define DESCRIBE(type, name) {#name, COLUMN_##type, offsetof(struct event, name)},
    EVENT_COLUMNS(DESCRIBE)};

const struct event *event_blank_row(void)
{
#define BLANK(type, name) .name = BLANK_##type,
#define BLANK_SMALL_KEY 0
#define BLANK_KEY 0
#define BLANK_FLAG 0
#define BLANK_ID 0
#define BLANK_NUMBER 0
#define BLANK_FIGURE MEMTALLY_UNKNOWN
#define BLANK_TEXT ""
    static const struct event BLANK_ROW = {EVENT_COLUMNS(BLANK)};
    return &BLANK_ROW;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static int64_t at_least(int64_t least, int64_t number)
{
    return number < least ? least : number;
}

struct event event_from_observer(const struct memtally_event *observed)
{
    struct event event = *event_blank_row();
    event.process_id = (int64_t)observed->process_id;
    event.event_id = (int64_t)observed->event_id;
    event.load_id = (int64_t)observed->load_id;
    event.time_us = at_least(0, observed->time_ns / 1000);
    event.kind = or_empty(observer_kind_name(observed->kind));
    event.reason = or_empty(observer_reason_name(observed->reason));
    event.end_open_kind = or_empty(observer_kind_name(observed->open_kind));
    event.failed = !observed->success;
    event.weight = at_least(0, observed->weight);
    event.count = at_least(0, observed->count);
    event.load_weight = at_least(0, observed->load_weight);
#define COPY(field) event.field = observed->field
#define COPY_MEMORY(edge)                                                                          \
    event.edge##_remaining_bytes = observed->edge.remaining_bytes;                                 \
    event.edge##_resident_bytes = observed->edge.resident_bytes;                                   \
    event.edge##_array_bytes = observed->edge.array_bytes;                                         \
    event.edge##_block_bytes = observed->edge.block_bytes
    COPY(name);
    COPY(release);
    COPY(device_class);
    COPY(tags);
    COPY(error_type);
    COPY(executions);
    COPY(duration_ns);
    COPY(remaining_at_load_bytes);
    COPY_MEMORY(before);
    COPY_MEMORY(after);
    COPY(peak_resident_bytes);
    COPY(peak_array_bytes);
    COPY(peak_block_bytes);
    COPY(pool_in_use_bytes);
    COPY(pool_reserved_bytes);
    if (observed->kind == MEMTALLY_EVENT_END) {
        static const char *const VERDICTS[] = {"unknown", "no", "likely", "confirmed"};
        event.end_how = observed->ending == MEMTALLY_ENDING_EXIT ? "exit" : "vanished";
        event.end_oom = VERDICTS[observed->oom < COUNT_OF(VERDICTS) ? observed->oom : 0];
    }
    event_judge_failure(&event, observed->error_message);
    return event;
}

static bool has_any(const char *text, const char *const *phrases)
{
    while (*phrases && !strcasestr(text, *phrases)) {
        phrases++;
    }
    return *phrases;
}

/* ONNX Runtime's arena is named early in a long message, whose end may have been cut. */
static bool speaks_of_memory(const char *text)
{
    static const char *const PHRASES[] = {
        "out of memory",
        "outofmemory",
        "out_of_memory",
        "out-of-memory",
        "memoryerror",
        "allocate memory",
        "failed to allocate",
        "unable to allocate",
        "allocation failed",
        "not enough memory",
        "insufficient memory",
        "bad_alloc",
        "bad allocation",
        "enomem",
        "alloc_failed",
        "oom when",
        "AllocateRawInternal",
        "smaller than requested bytes",
        NULL,
    };
    return has_any(text, PHRASES) || strcasecmp(text, "oom") == 0;
}

/* XLA and TensorFlow have this status for memory, and gRPC for quotas and large messages. */
static bool exhausts_memory(const char *type, const char *message)
{
    static const char *const STATUS[] = {"resource_exhausted", "resourceexhausted", NULL};
    static const char *const SUBJECTS[] = {"alloc", "memory", "hbm", NULL};
    return (has_any(type, STATUS) || has_any(message, STATUS)) &&
           (!*message || has_any(message, SUBJECTS));
}

void event_judge_failure(struct event *event, const char *message)
{
    event->oom =
        event->failed && (speaks_of_memory(event->error_type) || speaks_of_memory(message) ||
                          exhausts_memory(event->error_type, message));
}

/* A size keeps 7 significant bits, and 0 is for one that is not known. */
enum { STEPS_IN_OCTAVE = 64 };

static int64_t bin_of(unsigned series, int64_t bytes)
{
    int64_t size = bytes < 0 ? 0 : bytes + (bytes < 2 * STEPS_IN_OCTAVE);
    if (bytes >= 2 * STEPS_IN_OCTAVE) {
        size = size > INT64_C(1) << 62 ? INT64_C(1) << 62 : size;
        int shift = 57 - __builtin_clzll((uint64_t)size);
        size = 1 + shift * STEPS_IN_OCTAVE + ((size >> (shift - 1)) + 1) / 2;
    }
    return series << BIN_SIZE_BITS | size;
}

int64_t bin_bytes(unsigned bin)
{
    int64_t size = (int64_t)(bin & ((1U << BIN_SIZE_BITS) - 1)) - 1;
    int64_t shift = size / STEPS_IN_OCTAVE - 1;
    if (shift > 56) {
        return MEMTALLY_UNKNOWN;
    }
    return shift <= 0 ? size : (size - shift * STEPS_IN_OCTAVE) << shift;
}

/* Tracked bytes are exact, so resident memory stands in only where nothing is tracked. */
static int64_t peak_of(const struct event *event)
{
    int64_t peak = at_least(event->peak_array_bytes, event->peak_block_bytes);
    if (peak >= 0) {
        return peak;
    }
    bool has_edges = event->before_resident_bytes >= 0 && event->after_resident_bytes >= 0;
    return at_least(event->peak_resident_bytes,
                    has_edges
                        ? at_least(0, event->after_resident_bytes - event->before_resident_bytes)
                        : MEMTALLY_UNKNOWN);
}

static void derive_bins(struct event *event)
{
    enum unit unit = event->lane == LANE_UNLOAD              ? UNIT_LOAD
                     : event->step == MEMTALLY_EVENT_COMPILE ? UNIT_COMPILE
                                                             : UNIT_EXECUTION;
    bool sampled = event->lane == LANE_SAMPLED || event->lane == LANE_UNLOAD;
    /* As an unsigned number, an unknown figure is the largest. */
    int64_t remaining =
        unit == UNIT_LOAD ? event->remaining_at_load_bytes
        : (uint64_t)event->before_remaining_bytes < (uint64_t)event->after_remaining_bytes
            ? event->before_remaining_bytes
            : event->after_remaining_bytes;
    event->peak_bin = bin_of(bin_series(unit, MEASURE_PEAK, sampled), peak_of(event));
    event->remaining_bin = bin_of(bin_series(unit, MEASURE_REMAINING, sampled), remaining);
}

static uint64_t hash_string(uint64_t hash, const char *text)
{
    return hash_text(hash, text, strlen(text));
}

/* Without a line or a shape, the span that was open is all that tells deaths apart. */
static int64_t death_key(const struct event *event)
{
    if (!*event->site_file && !*event->site_dtype) {
        return (int64_t)hash_string(hash_string(1, event->name), event->end_open_kind);
    }
    uint64_t line = hash_number(hash_string(0, event->site_file), (uint64_t)event->site_line);
    return (int64_t)hash_string(hash_string(line, event->site_dtype), event->site_shape);
}

static int64_t step_of(const char *kind)
{
    return strcmp(kind, "execute") == 0   ? MEMTALLY_EVENT_EXECUTE
           : strcmp(kind, "compile") == 0 ? MEMTALLY_EVENT_COMPILE
                                          : 0;
}

void event_derive_keys(struct event *event)
{
    uint64_t name = hash_string(0, event->name);
    uint64_t cohort = hash_string(hash_string(name, event->release), event->device_class);
    event->cohort = (int64_t)(cohort >> (BIN_BITS + 1) << BIN_BITS);
    event->step = step_of(event->kind);
    if (event->step) {
        event->lane = event->failed                           ? LANE_FAILED
                      : strcmp(event->reason, "sampled") == 0 ? LANE_SAMPLED
                                                              : LANE_PRESSURE;
    } else if (strcmp(event->kind, "end") == 0) {
        event->lane = LANE_END;
        event->step = step_of(event->end_open_kind);
        event->oom =
            strcmp(event->end_oom, "likely") == 0 || strcmp(event->end_oom, "confirmed") == 0;
        event->failed |= event->oom;
        event->death = event->failed ? death_key(event) : 0;
    } else {
        event->lane = strcmp(event->kind, "unload") == 0 ? LANE_UNLOAD
                      : strcmp(event->kind, "loss") == 0 ? LANE_LOSS
                                                         : LANE_PHASE;
    }
    if (event->lane <= LANE_UNLOAD) {
        derive_bins(event);
    }
    if (!event->load_id && (event->step || event->load_weight || event->lane == LANE_UNLOAD)) {
        event->load_id = (int64_t)hash_number(name, (uint64_t)event->process_id);
    }
}
