/* Splits the driver's figure for each GPU, from the record's ledgers and NVML's readings. */
#include <stdlib.h>

#include "analysis/gpu_internal.h"
#include "support/memory.h"
#include "watch/gpu_format.h"
#include "watch/parts.h"

/* What there is to go on for one GPU at one moment. */
struct evidence {
    struct analysis_process *process;
    struct gpu_ledgers ledgers;
    const struct watch_gpu *watched;
    enum format_mark_kind mark;
    const struct reader_list *list;
};

const char *gpu_part_name(enum gpu_part part)
{
    static const char *const names[] = {"live",         "rounding",    "cached",
                                        "outside_pool", "rest_of_job", "other_processes",
                                        "unattributed"};
    return names[part];
}

const char *gpu_cause_name(enum gpu_cause cause)
{
    static const char *const names[] = {"live_arrays",  "fragmentation",     "other_processes",
                                        "outside_pool", "request_too_large", "unknown"};
    return names[cause];
}

static const struct reader_record *record_of(const struct evidence *evidence)
{
    return &evidence->process->file->record;
}

static uint64_t listed_bytes(const struct evidence *evidence, int ledger)
{
    return ledger < 0 ? 0 : evidence->list->totals[ledger].bytes;
}

static bool failed_in(const struct evidence *evidence, int ledger)
{
    const struct format_mark *mark = &record_of(evidence)->marks[FORMAT_MARK_FAILURE];
    return mark->event && ledger >= 0 && mark->ledger == (unsigned)ledger;
}

/* What the allocator said of itself: at the failure if that is the moment, or else last. */
static struct format_pool reported_pool(const struct evidence *evidence)
{
    const struct reader_record *record = record_of(evidence);
    int arrays = evidence->ledgers.arrays;
    if (evidence->mark == FORMAT_MARK_FAILURE && failed_in(evidence, arrays)) {
        return record->marks[FORMAT_MARK_FAILURE].pool;
    }
    struct format_pool pool = {0, 0, 0, FORMAT_UNKNOWN, FORMAT_UNKNOWN};
    pool = arrays < 0 ? pool : record->ledgers[arrays].pool;
    if (evidence->mark != READER_LATEST) {
        pool.in_use_bytes = pool.largest_free_bytes = FORMAT_UNKNOWN;
    }
    return pool;
}

/* Segments are missing if the driver was in use before the hooks were. */
static bool has_all_segments(const struct evidence *evidence)
{
    const struct reader_ledger *ledgers = record_of(evidence)->ledgers;
    const struct gpu_ledgers *own = &evidence->ledgers;
    return own->pool >= 0 && own->arrays >= 0 && !evidence->list->partial &&
           ledgers[own->pool].live_bytes >= ledgers[own->arrays].pool.reserved_bytes;
}

/* Returns the pool's size. */
static uint64_t split_pool(const struct evidence *evidence, struct gpu_breakdown *breakdown,
                           struct gpu_failure *failure)
{
    const struct reader_list *list = evidence->list;
    struct format_pool pool = reported_pool(evidence);
    uint64_t live = listed_bytes(evidence, evidence->ledgers.arrays);
    uint64_t rounding = 0;
    for (size_t at = 0; at < list->count; at++) {
        const struct reader_buffer *buffer = &list->buffers[at];
        rounding += buffer->ledger == evidence->ledgers.arrays ? gpu_padding_of(buffer) : 0;
    }
    if (has_all_segments(evidence)) {
        pool.reserved_bytes = listed_bytes(evidence, evidence->ledgers.pool);
        pool.largest_free_bytes =
            segments_survey(evidence->process, list, &evidence->ledgers, failure);
    } else if (pool.in_use_bytes <= FORMAT_MAX_BYTES) {
        rounding = bytes_over(pool.in_use_bytes, live);
    }
    bool has_pool = pool.reserved_bytes <= FORMAT_MAX_BYTES;
    uint64_t cached = has_pool ? bytes_over(pool.reserved_bytes, live + rounding) : 0;
    breakdown->parts[GPU_PART_LIVE] = live;
    breakdown->parts[GPU_PART_ROUNDING] = rounding;
    breakdown->parts[GPU_PART_CACHED] = has_pool ? cached : FORMAT_UNKNOWN;
    /* XLA gives 0 when it has not looked. */
    bool is_unmeasured = cached && !pool.largest_free_bytes;
    breakdown->largest_hole_bytes = is_unmeasured ? FORMAT_UNKNOWN : pool.largest_free_bytes;
    return live + rounding + cached;
}

static const struct watch_gpu_reading *reading_for(const struct evidence *evidence)
{
    const struct watch_gpu *gpu = evidence->watched;
    if (!gpu || !gpu->last_turn) {
        return NULL;
    }
    const struct watch_gpu_reading *reading = &gpu->after_failure[gpu->after_failure_turn & 1];
    if (evidence->mark != FORMAT_MARK_FAILURE || !gpu->after_failure_turn ||
        reading->failure_event != evidence->list->event) {
        reading = &gpu->last[gpu->last_turn & 1];
    }
    return reading->used_bytes <= reading->total_bytes && reading->total_bytes <= FORMAT_MAX_BYTES
               ? reading
               : NULL;
}

/* The hooks ask the driver how full the device is at its own failures, and at PyTorch's. */
static const struct format_pool *room_at_failure(const struct evidence *evidence)
{
    const struct gpu_ledgers *own = &evidence->ledgers;
    bool was_asked = failed_in(evidence, own->driver) ||
                     (failed_in(evidence, own->arrays) && own->pool >= 0 && own->driver >= 0);
    const struct format_pool *room = was_asked && evidence->mark == FORMAT_MARK_FAILURE
                                         ? &record_of(evidence)->ledgers[own->driver].pool
                                         : NULL;
    return room && room->in_use_bytes <= room->limit_bytes && room->limit_bytes <= FORMAT_MAX_BYTES
               ? room
               : NULL;
}

static uint64_t take(uint64_t *left, uint64_t wanted)
{
    wanted = bytes_min(wanted, *left);
    *left -= wanted;
    return wanted;
}

static void split_device(const struct evidence *evidence, struct gpu_breakdown *breakdown,
                         uint64_t pool_bytes, uint64_t recorded_bytes)
{
    const struct watch_gpu_reading *reading = reading_for(evidence);
    const struct format_pool *room = room_at_failure(evidence);
    if (!reading && !room) {
        return;
    }
    uint64_t used =
        room ? room->in_use_bytes : gpu_carry(reading->used_bytes, reading, recorded_bytes);
    breakdown->total_bytes = room ? room->limit_bytes : reading->total_bytes;
    /* A pool of managed memory can be larger than what the device holds of it. */
    breakdown->used_bytes = bytes_max(bytes_min(used, breakdown->total_bytes), pool_bytes);
    uint64_t left = breakdown->used_bytes - pool_bytes;
    uint64_t *parts = breakdown->parts;
    if (!reading || reading->run_bytes > FORMAT_MAX_BYTES ||
        reading->process_bytes > reading->run_bytes) {
        parts[GPU_PART_UNATTRIBUTED] = left;
        return;
    }
    uint64_t own = gpu_carry(reading->process_bytes, reading, recorded_bytes);
    parts[GPU_PART_OUTSIDE_POOL] = take(&left, bytes_over(own, pool_bytes));
    parts[GPU_PART_REST_OF_JOB] = take(&left, reading->run_bytes - reading->process_bytes);
    parts[GPU_PART_OTHER_PROCESSES] = left;
    parts[GPU_PART_UNATTRIBUTED] = 0;
    breakdown->process_bytes = pool_bytes + parts[GPU_PART_OUTSIDE_POOL];
    breakdown->job_bytes = breakdown->process_bytes + parts[GPU_PART_REST_OF_JOB];
}

static struct gpu_breakdown break_down(const struct evidence *evidence, struct gpu_failure *failure)
{
    struct gpu_breakdown breakdown;
    memset(&breakdown, 0xFF, sizeof breakdown);
    uint64_t segments = listed_bytes(evidence, evidence->ledgers.pool);
    uint64_t others = listed_bytes(evidence, evidence->ledgers.driver);
    if (segments != FORMAT_UNKNOWN && others != FORMAT_UNKNOWN &&
        listed_bytes(evidence, evidence->ledgers.arrays) != FORMAT_UNKNOWN) {
        uint64_t pool_bytes = split_pool(evidence, &breakdown, failure);
        breakdown.driver_bytes = bytes_over(segments + others, pool_bytes);
        split_device(evidence, &breakdown, pool_bytes, segments + others);
    }
    return breakdown;
}

static struct gpu_failure *examine_failure(struct evidence evidence)
{
    struct analysis_process *process = evidence.process;
    struct reader_list own_list = {0};
    if (evidence.mark != FORMAT_MARK_FAILURE) {
        if (!reader_file_list(process->file, FORMAT_MARK_FAILURE, &own_list)) {
            return NULL;
        }
        evidence.mark = FORMAT_MARK_FAILURE;
        evidence.list = &own_list;
    }
    struct gpu_failure *failure = must_allocate(1, sizeof *failure);
    failure->request_bytes = process->file->record.marks[FORMAT_MARK_FAILURE].bytes;
    failure->breakdown = break_down(&evidence, failure);
    gpu_explain(failure, failed_in(&evidence, evidence.ledgers.arrays),
                reported_pool(&evidence).limit_bytes);
    reader_list_free(&own_list);
    return failure;
}

static int find_ledger(const struct reader_record *record, const char *device,
                       enum format_kind kind)
{
    for (unsigned at = 0; at < record->ledger_count; at++) {
        if (record->ledgers[at].kind == kind && strcmp(record->ledgers[at].device, device) == 0) {
            return (int)at;
        }
    }
    return -1;
}

static void add_gpu(struct analysis_process *process, const struct reader_ledger *driver)
{
    const struct reader_record *record = &process->file->record;
    struct evidence evidence = {
        .process = process,
        .ledgers = {find_ledger(record, driver->device, FORMAT_KIND_ARRAY),
                    find_ledger(record, driver->device, FORMAT_KIND_POOL),
                    (int)(driver - record->ledgers)},
        .mark = process->mark,
        .list = &process->list,
    };
    const uint8_t *uuid = gpu_has_uuid(driver->uuid) ? driver->uuid : NULL;
    /* A forked child inherits its parent's ledgers, but not its GPUs. */
    if (!uuid && record->flags & FORMAT_FORKED && !driver->allocations) {
        return;
    }
    for (size_t at = 0; uuid && process->watched && at < WATCH_MAX_PROCESS_GPUS; at++) {
        const struct watch_gpu *watched = &process->watched->gpus[at];
        if (memcmp(watched->uuid, uuid, FORMAT_UUID_BYTES) == 0) {
            evidence.watched = watched;
        }
    }
    bool has_index = evidence.watched && evidence.watched->index != UINT32_MAX;
    bool has_failed = failed_in(&evidence, evidence.ledgers.arrays) ||
                      failed_in(&evidence, evidence.ledgers.driver);
    struct gpu gpu = {driver->device, uuid, has_index ? evidence.watched->index : FORMAT_UNKNOWN,
                      break_down(&evidence, NULL), .ledgers = evidence.ledgers};
    gpu.failure = has_failed ? examine_failure(evidence) : NULL;
    *APPEND(process->gpus, process->gpu_count) = gpu;
}

void gpus_analyse(struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    bool uses_driver = false;
    for (unsigned at = 0; at < record->ledger_count; at++) {
        const struct reader_ledger *ledger = &record->ledgers[at];
        uses_driver = uses_driver || ledger->kind == FORMAT_KIND_DRIVER;
        if (ledger->kind == FORMAT_KIND_DRIVER && gpu_is_cuda(ledger->device)) {
            add_gpu(process, ledger);
        }
    }
    if (uses_driver) {
        segments_separate(process);
    }
}

const struct gpu_failure *gpus_failure(const struct analysis_process *process)
{
    const struct gpu_failure *failure = NULL;
    for (size_t at = 0; !failure && at < process->gpu_count; at++) {
        failure = process->gpus[at].failure;
    }
    return failure;
}

void gpus_free(struct analysis_process *process)
{
    for (size_t at = 0; at < process->gpu_count; at++) {
        struct gpu_failure *failure = process->gpus[at].failure;
        if (failure) {
            free(failure->explanation);
            free(failure->pins);
            free(failure);
        }
    }
    free(process->gpus);
}
