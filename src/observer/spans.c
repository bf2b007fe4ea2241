/* Beginning and ending spans: the path that every execution takes. */
#include "observer/spans.h"

#include "support/interface.h"

/*
 * Gives what the sums reached since the last edge to the newest open span. A span's peak is then
 * the most of its own high water and that of the newer ones, so an edge need not visit them all.
 */
static inline void fold_high_water(struct observer *observer)
{
    struct record *record = observer->record;
    if (record->commit == observer->folded_record_event) {
        return;
    }
    if (observer->newest_span) {
        owners_note_events(observer, observer->folded_record_event);
    }
    observer->folded_record_event = record->commit;
    for (unsigned sum = 0; sum < OBSERVER_SUMS; sum++) {
        uint64_t high_water = record_take_high_water(record, sum);
        struct observer_cell *newest = observer->newest_span;
        if (newest && high_water > cell_state(newest)->span.high_water[sum]) {
            cell_state(newest)->span.high_water[sum] = high_water;
        }
    }
}

/* The caller has set the kind, and the span's load, number and weight. Lets go of the lock. */
static inline int64_t open_span(struct observer *observer, struct observer_cell *cell,
                                struct observer_cell *load, bool is_first_of_load)
{
    uint64_t now_ns = clock_now(&observer->clock);
    fold_high_water(observer);
    struct memtally_memory before = span_memory_now(observer);
    cell->span.began_ns = now_ns;
    cell->span.before = before;
    cell->span.is_queued = false;
    cell_state(cell)->span = (struct span_state){
        .older = observer->newest_span,
        .load = load,
        .thread = os_thread(),
        .high_water = {(uint64_t)before.array_bytes, (uint64_t)before.block_bytes},
        .first_record_event = observer->record->commit,
        .resident_peak_bytes = observer->reading.resident_peak_bytes,
    };
    if (observer->newest_span) {
        cell_state(observer->newest_span)->span.newer = cell;
    }
    observer->newest_span = cell;
    int64_t key = (int64_t)cell_publish(observer, cell);
    if (is_first_of_load || cell->span.weight || observer->settings->callbacks.enter ||
        reading_is_stale(observer, now_ns)) {
        span_begin_slowly(observer, cell, now_ns);
    } else {
        observer_unlock(observer);
    }
    return key;
}

static inline int64_t execution_weight(const struct observer *observer,
                                       const struct observer_load *load)
{
    int64_t every = observer->settings->sample_executions;
    return load->weight && every && load->counts.executions % every == 0 ? load->weight * every : 0;
}

static inline void count_execution(struct observer *observer, struct observer_counts *counts)
{
    uint64_t number = (uint64_t)++observer->executions;
    if (!(number & (number - 1))) {
        observer->section->header.milestone_events[__builtin_ctzll(number)] =
            observer->record->commit;
    }
    counts->executions++;
}

static inline int64_t begin_for_model(memtally_model *model, enum memtally_event_kind kind)
{
    int error = MEMTALLY_ERROR_ARGUMENT;
    struct observer *observer = model ? observer_lock(&error) : NULL;
    if (!observer) {
        return error;
    }
    struct observer_cell *load = model->process_id == observer->section->header.process_id
                                     ? model->cell
                                     : load_attach(observer, model);
    struct observer_cell *cell = load ? cell_take(observer) : NULL;
    if (!cell) {
        observer_unlock(observer);
        return MEMTALLY_ERROR_LIMIT;
    }
    struct observer_counts *counts = &load->load.counts;
    bool is_first = !counts->executions && !counts->compiles;
    bool is_compile = kind == MEMTALLY_EVENT_COMPILE;
    if (is_compile) {
        load_count_compile(observer, load);
    } else {
        count_execution(observer, counts);
    }
    cell_state(load)->load.holders++;
    cell->kind = kind;
    cell->span.load = cell_key(load);
    cell->span.executions = counts->executions;
    cell->span.weight = is_compile ? load->load.weight : execution_weight(observer, &load->load);
    return open_span(observer, cell, load, is_first);
}

int64_t memtally_compile_begin(memtally_model *model)
{
    return begin_for_model(model, MEMTALLY_EVENT_COMPILE);
}

int64_t memtally_execute_begin(memtally_model *model)
{
    return begin_for_model(model, MEMTALLY_EVENT_EXECUTE);
}

int64_t memtally_span_begin(const char *name)
{
    int error = MEMTALLY_ERROR_ARGUMENT;
    struct observer *observer = name && *name ? observer_lock(&error) : NULL;
    if (!observer) {
        return error;
    }
    struct observer_cell *cell = cell_take(observer);
    if (!cell) {
        observer_unlock(observer);
        return MEMTALLY_ERROR_LIMIT;
    }
    /* A phase has no load to choose, so it is drawn at the rate that executions come to. */
    const struct observer_settings *settings = observer->settings;
    bool sampled = observer_draw(&observer->choices) < observer->phase_threshold;
    cell->kind = MEMTALLY_EVENT_PHASE;
    cell->span.load = 0;
    cell->span.executions = MEMTALLY_UNKNOWN;
    cell->span.weight = sampled ? settings->sample_loads * settings->sample_executions : 0;
    observer_copy_text(cell->name, sizeof cell->name, name);
    return open_span(observer, cell, NULL, false);
}

static void find_peaks(const struct observer_cell *cell, struct span_state *state,
                       struct span_peaks *peaks)
{
    const int64_t before[] = {cell->span.before.array_bytes, cell->span.before.block_bytes};
    for (unsigned sum = 0; sum < OBSERVER_SUMS; sum++) {
        uint64_t own = state->high_water[sum];
        if (state->older && own > cell_state(state->older)->span.high_water[sum]) {
            cell_state(state->older)->span.high_water[sum] = own;
        }
        peaks->bytes[sum] = (int64_t)own - before[sum];
        for (struct observer_cell *at = state->newer; at; at = cell_state(at)->span.newer) {
            raise_to(&peaks->bytes[sum],
                     (int64_t)cell_state(at)->span.high_water[sum] - before[sum]);
        }
    }
}

/* Growth is what executions made and nobody has freed, up to what the whole process has gained. */
static inline void note_growth(struct observer *observer, struct observer_cell *load)
{
    struct load_state *state = &cell_state(load)->load;
    uint64_t tracked = observer_tracked_bytes(observer);
    int64_t counted = ++state->finished_executions - WARM_UP_EXECUTIONS;
    if (counted <= 0) {
        state->warm_bytes = tracked;
        return;
    }
    int64_t gained = (int64_t)(tracked - state->warm_bytes);
    int64_t growth = 0;
    if (gained > 0 && (state->share.has_stretches || state->share.has_rival)) {
        int64_t own = owners_bytes_per_execution(observer, load);
        growth = own < gained / counted ? own : gained / counted;
    }
    load->load.counts.growth_bytes = growth;
}

static inline struct span_peaks account(struct observer *observer, struct observer_cell *cell,
                                        struct memtally_span_result *result)
{
    struct span_state *state = &cell_state(cell)->span;
    struct span_peaks peaks = {0};
    if (observer->record->commit != state->first_record_event) {
        fold_high_water(observer);
        find_peaks(cell, state, &peaks);
    }
    if (state->older) {
        cell_state(state->older)->span.newer = state->newer;
    }
    *(state->newer ? &cell_state(state->newer)->span.older : &observer->newest_span) = state->older;
    if (state->load) {
        struct observer_counts *counts = &state->load->load.counts;
        raise_to(&counts->peak_array_bytes, peaks.bytes[RECORD_SUM_ARRAYS]);
        raise_to(&counts->peak_block_bytes, peaks.bytes[RECORD_SUM_BLOCKS]);
        if (cell->kind == MEMTALLY_EVENT_EXECUTE) {
            note_growth(observer, state->load);
        }
    }
    if (result) {
        result->peak_bytes = peaks.bytes[RECORD_SUM_ARRAYS];
        result->net_bytes =
            observer_sum(observer, RECORD_SUM_ARRAYS) - cell->span.before.array_bytes;
    }
    return peaks;
}

static inline void release(struct observer *observer, struct observer_cell *cell)
{
    struct observer_cell *load = cell_state(cell)->span.load;
    cell_free(observer, cell);
    if (load && --cell_state(load)->load.holders == 0) {
        load_retire(observer, load);
    }
}

struct span_peaks span_account(struct observer *observer, struct observer_cell *cell,
                               struct memtally_span_result *result)
{
    return account(observer, cell, result);
}

void span_release(struct observer *observer, struct observer_cell *cell)
{
    release(observer, cell);
}

/* Takes the lock if the span is open. */
static inline struct observer_cell *lock_span(int64_t span, struct observer **observer)
{
    *observer = observer_lock_if_open();
    struct observer_cell *cell = *observer ? cell_find_span(*observer, span) : NULL;
    if (*observer && !cell) {
        observer_unlock(*observer);
    }
    return cell;
}

static inline int end(int64_t span, const struct span_failure *failure,
                      struct memtally_span_result *result)
{
    if (result && !API_REACHES(result, struct memtally_span_result, net_bytes)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    struct observer *observer;
    struct observer_cell *cell = lock_span(span, &observer);
    if (!cell) {
        return MEMTALLY_ERROR_NO_SPAN;
    }
    uint64_t now_ns = clock_now(&observer->clock);
    if (failure || cell->span.weight || observer->settings->callbacks.exit ||
        reading_is_stale(observer, now_ns) || is_for_history(observer, cell, now_ns) ||
        is_under_pressure(observer, cell->span.before.remaining_bytes) ||
        is_under_pressure(observer, observer->reading.remaining_bytes)) {
        return span_end_slowly(observer, cell, now_ns, failure, result);
    }
    account(observer, cell, result);
    release(observer, cell);
    observer_unlock(observer);
    return MEMTALLY_OK;
}

int memtally_span_end(int64_t span, struct memtally_span_result *result)
{
    return end(span, NULL, result);
}

int memtally_span_fail(int64_t span, const char *type, const char *message,
                       struct memtally_span_result *result)
{
    return end(span, &(struct span_failure){type, message}, result);
}

int memtally_span_report_pool(int64_t span, const struct memtally_pool *pool)
{
    if (!pool || !API_REACHES(pool, struct memtally_pool, largest_free_bytes) ||
        pool->in_use_bytes < MEMTALLY_UNKNOWN || pool->reserved_bytes < MEMTALLY_UNKNOWN) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    struct observer *observer;
    struct observer_cell *cell = lock_span(span, &observer);
    if (!cell) {
        return MEMTALLY_ERROR_NO_SPAN;
    }
    struct observer_cell *load = cell_state(cell)->span.load;
    if (load) {
        struct observer_counts *counts = &load->load.counts;
        int64_t earlier = counts->pool_reserved_bytes;
        int64_t growth = earlier == MEMTALLY_UNKNOWN ? 0 : pool->reserved_bytes - earlier;
        if (cell->kind == MEMTALLY_EVENT_EXECUTE && growth > 0 &&
            growth > counts->pool_growth_bytes) {
            counts->pool_growth_execution = cell->span.executions;
            counts->pool_growth_bytes = growth;
        }
        counts->pool_reserved_bytes = pool->reserved_bytes;
        counts->pool_in_use_bytes = pool->in_use_bytes;
        if (cell->kind == MEMTALLY_EVENT_EXECUTE) {
            arena_follow(&cell_state(load)->load.arena, counts, counts_arena_bytes(counts));
        }
    }
    observer_unlock(observer);
    return load ? MEMTALLY_OK : MEMTALLY_ERROR_ARGUMENT;
}
