/* The policy: which spans become events, with what weight, and who hears of them. */
#include <errno.h>

#include "observer/spans.h"

enum { SHIPPED_WINDOW_NS = 250000000 };

/*
 * Failures and spans under pressure are all logged, so they weigh 1 even if they were also
 * sampled. The samples then stand for the remaining spans alone, and nothing counts twice.
 */
static enum memtally_reason reason_to_log(const struct observer *observer,
                                          const struct observer_cell *cell, bool failed)
{
    if (failed && observer->settings->log_failures) {
        return MEMTALLY_REASON_FAILURE;
    }
    if (is_under_pressure(observer, cell->span.before.remaining_bytes) ||
        is_under_pressure(observer, observer->reading.remaining_bytes)) {
        return MEMTALLY_REASON_PRESSURE;
    }
    return cell->span.weight ? MEMTALLY_REASON_SAMPLED : MEMTALLY_NOT_LOGGED;
}

static struct memtally_event describe(const struct observer *observer, struct observer_cell *cell,
                                      enum memtally_reason reason)
{
    struct memtally_event event = observer_new_event(observer);
    const struct observer_cell *load = cell_state(cell)->span.load;
    if (load) {
        event_set_load(&event, &load->load);
    }
    event.event_id = cell_key(cell);
    event.span = (int64_t)cell_key(cell);
    event.kind = (uint8_t)cell->kind;
    event.reason = (uint8_t)reason;
    event.success = true;
    event.should_log = reason != MEMTALLY_NOT_LOGGED;
    event.weight = reason == MEMTALLY_REASON_SAMPLED ? cell->span.weight : event.should_log;
    event.executions = cell->span.executions;
    event.before = cell->span.before;
    observer_copy_text(event.name, sizeof event.name, (load ? load : cell)->name);
    return event;
}

/* Returns the span's cell again, with the lock held, or NULL if it was ended meanwhile. */
static struct observer_cell *refresh_for(struct observer **observer, struct observer_cell *cell,
                                         bool for_event)
{
    int64_t key = (int64_t)cell_key(cell);
    *observer = reading_refresh(*observer, for_event);
    cell = *observer ? cell_find_span(*observer, key) : NULL;
    if (*observer && !cell) {
        observer_unlock(*observer);
    }
    return cell;
}

static void unlock_and_tell(struct observer *observer,
                            void (*callback)(const struct memtally_event *, void *),
                            const struct memtally_event *event)
{
    void *context = observer->settings->callbacks.context;
    observer_unlock(observer);
    if (callback) {
        int saved_errno = errno;
        callback(event, context);
        errno = saved_errno;
    }
}

void span_begin_slowly(struct observer *observer, struct observer_cell *cell, uint64_t now_ns)
{
    bool is_sampled = reason_to_log(observer, cell, false) == MEMTALLY_REASON_SAMPLED;
    if (is_sampled || reading_is_stale(observer, now_ns)) {
        if (!(cell = refresh_for(&observer, cell, is_sampled))) {
            return;
        }
        cell->span.before.remaining_bytes = observer->reading.remaining_bytes;
        cell->span.before.resident_bytes = observer->reading.resident_bytes;
        cell->span.began_ns = clock_now(&observer->clock);
        cell_state(cell)->span.resident_peak_bytes = observer->reading.resident_peak_bytes;
    }
    struct observer_cell *load = cell_state(cell)->span.load;
    if (load && load->load.remaining_bytes == MEMTALLY_UNKNOWN) {
        load->load.remaining_bytes = cell->span.before.remaining_bytes;
    }
    if (!observer->settings->callbacks.enter) {
        observer_unlock(observer);
        return;
    }
    struct memtally_event event = describe(observer, cell, reason_to_log(observer, cell, false));
    event_mask(&event, observer->record->header);
    unlock_and_tell(observer, observer->settings->callbacks.enter, &event);
}

static uint64_t hash_words(uint64_t key, const char *text)
{
    for (; text && *text; text++) {
        key = *text >= '0' && *text <= '9' ? key : hash_word(key, (unsigned char)*text);
    }
    return key;
}

/*
 * Repeats are spans of one kind, in one load or of one phase's name, that all succeeded under
 * pressure or all failed with the same words, numbers aside. Returns 0 for any other span.
 */
static uint64_t merge_key_of(const struct observer *observer, const struct observer_cell *cell,
                             const struct span_failure *failure)
{
    if (reason_to_log(observer, cell, failure) !=
        (failure ? MEMTALLY_REASON_FAILURE : MEMTALLY_REASON_PRESSURE)) {
        return 0;
    }
    uint64_t key = hash_word(cell->kind, cell->span.load);
    for (const char *at = cell->name; !cell->span.load && *at; at++) {
        key = hash_word(key, (unsigned char)*at);
    }
    return (failure ? hash_words(hash_words(~key, failure->type), failure->message) : key) | 1;
}

static struct memtally_event *find_earlier(struct observer *observer, uint64_t merge_key)
{
    return merge_key ? queue_find_mergeable(observer, merge_key, clock_now(&observer->clock))
                     : NULL;
}

static void lower_to(int64_t *figure, int64_t other)
{
    if ((uint64_t)other < (uint64_t)*figure) {
        *figure = other;
    }
}

static void keep_worse(struct memtally_memory *memory, const struct memtally_memory *other)
{
    lower_to(&memory->remaining_bytes, other->remaining_bytes);
    raise_to(&memory->resident_bytes, other->resident_bytes);
    raise_to(&memory->array_bytes, other->array_bytes);
    raise_to(&memory->block_bytes, other->block_bytes);
}

/* Each figure becomes the worst of the repeats, by one store, so a kill leaves a true event. */
static void merge(struct memtally_event *earlier, const struct memtally_event *repeat)
{
    keep_worse(&earlier->before, &repeat->before);
    keep_worse(&earlier->after, &repeat->after);
    raise_to(&earlier->executions, repeat->executions);
    raise_to(&earlier->duration_ns, repeat->duration_ns);
    raise_to(&earlier->peak_array_bytes, repeat->peak_array_bytes);
    raise_to(&earlier->peak_block_bytes, repeat->peak_block_bytes);
    raise_to(&earlier->peak_resident_bytes, repeat->peak_resident_bytes);
    raise_to(&earlier->pool_in_use_bytes, repeat->pool_in_use_bytes);
    raise_to(&earlier->pool_reserved_bytes, repeat->pool_reserved_bytes);
    earlier->count++;
}

/* Each failure has an event of its own, until a storm of one threatens to fill the queue. */
static bool is_in_storm(struct observer *observer, uint64_t merge_key)
{
    uint64_t *recent = &observer->recent_failures[merge_key >> (64 - RECENT_FAILURE_BITS)];
    bool is_repeat = *recent == merge_key;
    *recent = merge_key;
    return is_repeat && queue_backlog(observer) >= OBSERVER_QUEUE_LENGTH / 2;
}

static void log_event(struct observer *observer, const struct memtally_event *event,
                      uint64_t merge_key, uint64_t now_ns)
{
    struct memtally_event *earlier = find_earlier(observer, merge_key);
    if (earlier) {
        merge(earlier, event);
        return;
    }
    uint64_t window_ns = (uint64_t)observer->settings->merge_ms * 1000000;
    /* A shipper cannot pass an event that may still change, and failures fill the queue fast. */
    if (!event->success && observer->section->header.shipped && window_ns > SHIPPED_WINDOW_NS) {
        window_ns = SHIPPED_WINDOW_NS;
    }
    bool may_merge = window_ns && merge_key && (event->success || is_in_storm(observer, merge_key));
    queue_stage(observer, event, may_merge ? merge_key : 0, may_merge ? now_ns + window_ns : 0);
    observer_commit(observer);
}

/* The kernel keeps only the process's highest figure, so a lower peak is not known. */
static int64_t resident_peak_of(const struct observer *observer, struct observer_cell *cell)
{
    int64_t earlier = cell_state(cell)->span.resident_peak_bytes;
    int64_t latest = observer->reading.resident_peak_bytes;
    int64_t before = cell->span.before.resident_bytes;
    bool known = earlier != MEMTALLY_UNKNOWN && before != MEMTALLY_UNKNOWN && latest > earlier;
    return known && latest >= before ? latest - before : MEMTALLY_UNKNOWN;
}

int span_end_slowly(struct observer *observer, struct observer_cell *cell, uint64_t now_ns,
                    const struct span_failure *failure, struct memtally_span_result *result)
{
    /* A repeat makes no new event, so lasting pressure does not cost a reading each time. */
    bool is_new_event = reason_to_log(observer, cell, failure) != MEMTALLY_NOT_LOGGED &&
                        !find_earlier(observer, merge_key_of(observer, cell, failure));
    if ((is_new_event || reading_is_stale(observer, now_ns)) &&
        !(cell = refresh_for(&observer, cell, is_new_event))) {
        return MEMTALLY_ERROR_NO_SPAN;
    }
    struct span_peaks peaks = span_account(observer, cell, result);
    struct memtally_event event = describe(observer, cell, reason_to_log(observer, cell, failure));
    event.duration_ns = now_ns > cell->span.began_ns ? (int64_t)(now_ns - cell->span.began_ns) : 0;
    event.after = span_memory_now(observer);
    event.peak_array_bytes = peaks.bytes[RECORD_SUM_ARRAYS];
    event.peak_block_bytes = peaks.bytes[RECORD_SUM_BLOCKS];
    event.peak_resident_bytes = resident_peak_of(observer, cell);
    event_mask(&event, observer->record->header);
    if (failure) {
        event.success = false;
        observer_copy_text(event.error_type, sizeof event.error_type, failure->type);
        observer_copy_text(event.error_message, sizeof event.error_message, failure->message);
        if (cell_state(cell)->span.load) {
            cell_state(cell)->span.load->load.counts.failures++;
        }
    }
    if (event.should_log && !observer->settings->callbacks.replaces_queue) {
        log_event(observer, &event, merge_key_of(observer, cell, failure), now_ns);
    }
    if (is_for_history(observer, cell, now_ns)) {
        history_add(observer, &event, cell->span.began_ns);
    }
    span_release(observer, cell);
    unlock_and_tell(observer, observer->settings->callbacks.exit, &event);
    return MEMTALLY_OK;
}
