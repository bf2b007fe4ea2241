#include "analysis/growth.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/findings.h"
#include "analysis/internal.h"
#include "analysis/models.h"
#include "support/memory.h"
#include "watch/parts.h"

enum {
    LEAST_PASSES = 8,
    /* A loop that only loads its data has fewer events than this for each buffer that it keeps. */
    BUSY_EVENTS = 4,
    /* Copying or loading one buffer takes no more events than this. */
    BURST_GAP_EVENTS = 8,
    CLOSING_ALLOCATIONS = 32,
    LEAST_SETTLED_EXECUTIONS = 32,
    /* Below this, the samples say little about a rate. */
    LEAST_TIMED_NS = 100 * 1000 * 1000,
    BURST_NS = 1000 * 1000 * 1000,
};

/* Pools and files grow because of what is in them, and a model's own state is made only once. */
static bool can_pile_up(const struct analysis_process *process, const struct growth *growth,
                        const struct reader_buffer *buffer)
{
    /* A model's state gets its names at the model's first call, so a mere copy has none. */
    bool is_state =
        buffer->role == FORMAT_ROLE_BUFFER || buffer->role == FORMAT_ROLE_OPTIMIZER_STATE ||
        (buffer->label && buffer->role == FORMAT_ROLE_PARAMETER) ||
        (buffer->label && buffer->role == FORMAT_ROLE_GRADIENT && !growth->has_spare_gradients);
    return process->file->record.ledgers[buffer->ledger].kind <= FORMAT_KIND_MAPPING &&
           buffer->site < process->list.node_bytes / FORMAT_NODE_UNIT && !is_state;
}

static bool has_spare_gradients(const struct reader_list *list)
{
    uint64_t parameters = 0;
    uint64_t gradients = 0;
    for (size_t at = 0; at < list->count; at++) {
        const struct reader_buffer *buffer = &list->buffers[at];
        parameters += buffer->role == FORMAT_ROLE_PARAMETER ? buffer->bytes : 0;
        gradients += buffer->role == FORMAT_ROLE_GRADIENT && buffer->label ? buffer->bytes : 0;
    }
    return gradients > 2 * parameters;
}

static struct growth_series *series_of(const struct analysis_process *process,
                                       const struct growth *growth,
                                       const struct reader_buffer *buffer)
{
    uint32_t number =
        can_pile_up(process, growth, buffer) ? growth->first_of_site[buffer->site] : 0;
    while (number && growth->series[number - 1].ledger != buffer->ledger) {
        number = growth->series[number - 1].next_of_site;
    }
    return number ? &growth->series[number - 1] : NULL;
}

static void gather(const struct analysis_process *process, struct growth *growth,
                   const struct reader_buffer *buffer)
{
    struct growth_series *series = series_of(process, growth, buffer);
    if (!series) {
        series = APPEND(growth->series, growth->count);
        *series = (struct growth_series){buffer->site, buffer->operation, buffer->ledger,
                                         .first_born = buffer->born,
                                         .next_of_site = growth->first_of_site[buffer->site]};
        growth->first_of_site[buffer->site] = (uint32_t)growth->count;
    }
    if (process->file->record.ledgers[buffer->ledger].kind == FORMAT_KIND_ARRAY &&
        buffer->role != FORMAT_ROLE_TEMPORARY) {
        growth->last_result_born = bytes_max(growth->last_result_born, buffer->born);
        growth->largest =
            growth->largest && growth->largest->bytes > buffer->bytes ? growth->largest : buffer;
    }
    series->count++;
    series->bytes += buffer->bytes;
    series->saved_bytes += buffer->role == FORMAT_ROLE_SAVED_FOR_BACKWARD ? buffer->bytes : 0;
    series->has_parameters |= buffer->role == FORMAT_ROLE_PARAMETER;
    series->largest_bytes = bytes_max(series->largest_bytes, buffer->bytes);
    series->first_born = bytes_min(series->first_born, buffer->born);
    series->last_born = bytes_max(series->last_born, buffer->born);
}

static void count_pass(struct growth_series *series, const struct reader_buffer *buffer)
{
    if (buffer->bytes > series->bytes / series->count / 8) {
        uint64_t quarter_events = (series->last_born - series->first_born) / GROWTH_QUARTERS + 1;
        series->passes_in[(buffer->born - series->first_born) / quarter_events]++;
        series->passes++;
    }
}

static bool is_even(const struct growth_series *series)
{
    for (unsigned at = 0; at < GROWTH_QUARTERS; at++) {
        if (series->passes_in[at] <= series->passes / 16) {
            return false;
        }
    }
    return true;
}

/* The series has a buffer from each call of a compiled function, and no other ran much more. */
static bool is_from_every_call(struct analysis_process *process, const struct growth_series *series)
{
    const char *name = analysis_string(process, series->operation);
    bool found = false;
    for (size_t at = 0; name && process->observed && at < process->observed->model_count; at++) {
        const struct observer_model *model = &process->observed->models[at];
        int64_t calls = model->counts.executions;
        if (calls > 2 * (int64_t)series->passes) {
            return false;
        }
        found |= strcmp(model->name, name) == 0 && calls >= LEAST_PASSES &&
                 calls - calls / 10 <= series->passes;
    }
    /* The many results of the last call alone are only a small part of the run. */
    uint64_t others = bytes_over(process->list.totals[series->ledger].count, series->count);
    uint64_t made = bytes_over(process->file->record.ledgers[series->ledger].allocations, others);
    return found && (!strcmp(name, "_lambda") || !findings_is_single_operator(name)) &&
           series->last_born - series->first_born >= made / 3;
}

struct birth {
    struct growth_series *series;
    uint64_t event;
};

static int by_series_and_event(const void *left, const void *right)
{
    const struct birth *first = left;
    const struct birth *second = right;
    if (first->series != second->series) {
        return first->series < second->series ? -1 : 1;
    }
    return (first->event > second->event) - (first->event < second->event);
}

static void count_bursts(const struct birth *births, size_t count)
{
    struct growth_series *series = births->series;
    uint32_t bursts = 1;
    uint64_t events_between = 0;
    for (size_t at = 1; at < count; at++) {
        uint64_t gap = births[at].event - births[at - 1].event;
        bursts += gap > BURST_GAP_EVENTS;
        events_between += gap > BURST_GAP_EVENTS ? gap : 0;
    }
    if (bursts >= LEAST_PASSES && bursts < series->passes &&
        events_between > (series->last_born - series->first_born) / 2) {
        series->passes = bursts;
    }
}

/* A pass that copies a whole model makes many buffers from one stack, one right after another. */
static void join_bursts(struct analysis_process *process, struct growth *growth)
{
    struct birth *births = NULL;
    size_t count = 0;
    for (size_t at = 0; at < process->list.count; at++) {
        struct growth_series *series = series_of(process, growth, &process->list.buffers[at]);
        if (series && series->is_growing && series->bytes >= MIB) {
            *APPEND(births, count) = (struct birth){series, process->list.buffers[at].born};
        }
    }
    if (count) {
        qsort(births, count, sizeof *births, by_series_and_event);
    }
    for (size_t at = 0; at < count; at += births[at].series->count) {
        /* Dispatch that runs ahead makes bursts of passes. */
        if (!is_from_every_call(process, births[at].series)) {
            count_bursts(&births[at], births[at].series->count);
        }
    }
    free(births);
}

/* The events in which the program went on without adding to the series. */
static uint64_t events_since(const struct analysis_process *process,
                             const struct growth_series *series)
{
    /* At a limit, Python asks for an arena again for each object, and each failure is an event. */
    return bytes_over(process->list.event - series->last_born,
                      process->at == ANALYSIS_AT_FAILURE ? process->failure.count : 0);
}

/* A cache of fixed size also holds a run of recent buffers, but it has stopped setting peaks. */
static bool is_still_rising(struct analysis_process *process, const struct growth *growth,
                            const struct growth_series *series)
{
    const struct reader_ledger *ledger = &process->file->record.ledgers[series->ledger];
    uint64_t span = series->last_born - series->first_born;
    uint64_t lately = bytes_max(3 * (span / (series->passes - 1)), span / 10);
    /* Results are made at dispatch, so queued calls set early peaks and add events after them. */
    if (bytes_over(growth->last_result_born, series->last_born) <= lately &&
        is_from_every_call(process, series)) {
        return true;
    }
    if (events_since(process, series) > lately) {
        return false;
    }
    uint64_t below_peak =
        bytes_over(ledger->peak_bytes, process->list.totals[series->ledger].bytes);
    return bytes_over(series->last_born, ledger->peak_event) <= lately ||
           (below_peak > series->bytes / 4 && series->first_born < process->list.event / 5);
}

/* Executions that allocate nothing are no events, so old buffers can look recent. */
static bool stopped_early(const struct analysis_process *process,
                          const struct growth_series *series)
{
    uint64_t executions = models_executions(process->observed);
    if (executions < LEAST_SETTLED_EXECUTIONS) {
        return false;
    }
    int last_in_first_half = OBSERVER_MILESTONES - 1 - __builtin_clzll(executions / 2);
    return series->last_born <= process->observed->milestone_events[last_in_first_half];
}

/* An arena's chunks are not passes of a loop. findings_arena.c judges what fills them. */
static bool is_arena(const struct analysis_process *process, const struct growth_series *series)
{
    if (!process->observed ||
        process->file->record.ledgers[series->ledger].kind == FORMAT_KIND_ARRAY) {
        return false;
    }
    bool doubles = series->largest_bytes > series->bytes / 3;
    for (size_t at = 0; at < process->observed->model_count; at++) {
        const struct observer_counts *counts = &process->observed->models[at].counts;
        if (series->bytes / 9 * 8 <= models_arenas_bytes(counts) &&
            (doubles || (counts->pool_rise_bytes > 0 &&
                         models_is_largest_chunk(counts, series->largest_bytes)))) {
            return true;
        }
    }
    return false;
}

/* A loop inside a model, such as over time steps, repeats more often than the model is called. */
static bool is_within_one_call(struct analysis_process *process, const struct growth_series *series)
{
    uint64_t executions = models_executions(process->observed);
    return executions && series->passes > executions && names_site(process, series->site)->module;
}

/* Reading a checkpoint is no leak. Nor is filling a list, in a program that then finished. */
static bool is_only_loading(struct analysis_process *process, const struct growth_series *series)
{
    static const char *const LOADERS[] = {"/torch/serialization.py", "/safetensors/",
                                          "/transformers/core_model_loading.py",
                                          "/transformers/modeling_utils.py"};
    uint64_t events_each = (series->last_born - series->first_born) / series->passes;
    for (size_t at = 0; at < COUNT_OF(LOADERS) && events_each <= BURST_GAP_EVENTS; at++) {
        if (names_stack_has_file(process, series->site, LOADERS[at])) {
            return true;
        }
    }
    bool is_uniform = series->bytes / series->count == series->largest_bytes;
    return !analysis_ended_badly(&process->end) && !series->saved_bytes && !is_uniform &&
           events_each < BUSY_EVENTS;
}

/* Copies of a model come between another's steps, and through most of its device's events. */
static bool is_one_model(const struct analysis_process *process, const struct growth_series *series)
{
    uint64_t span = series->last_born - series->first_born;
    uint64_t allocations = process->file->record.ledgers[series->ledger].allocations;
    return series->has_parameters &&
           (span / series->passes < BUSY_EVENTS ||
            series->passes > models_executions(process->observed) || span < allocations);
}

/* Pieces that a program collected in order to join them, and did. */
static bool was_joined(const struct analysis_process *process, const struct growth *growth,
                       const struct growth_series *series)
{
    const struct reader_buffer *largest = growth->largest;
    return !analysis_ended_badly(&process->end) && largest && largest->born > series->last_born &&
           largest->bytes == series->bytes;
}

/*
 * An allocator maps chunks of one size whatever fills them, and small objects are no events. So
 * only the clock tells a list that was built from one that is still growing.
 */
static bool was_one_burst(const struct analysis_process *process,
                          const struct growth_series *series)
{
    if (process->file->record.ledgers[series->ledger].kind != FORMAT_KIND_MAPPING) {
        return false;
    }
    uint64_t age_ns = bytes_max_known(growth_ns_since(process, series->first_born), 0);
    uint64_t quiet_ns = bytes_max_known(growth_ns_since(process, series->last_born), 0);
    return (quiet_ns > BURST_NS && quiet_ns > age_ns / 2) ||
           (!analysis_ended_badly(&process->end) && bytes_over(age_ns, quiet_ns) < BURST_NS);
}

/*
 * A healthy peak is in the middle of a step, whose buffers also pile up evenly. But the other
 * steps, or the backward pass, then made most of what the ledger ever held.
 */
static bool is_one_step(const struct analysis_process *process, const struct growth_series *series)
{
    const struct reader_ledger *ledger = &process->file->record.ledgers[series->ledger];
    if (process->at != ANALYSIS_AT_PEAK) {
        return false;
    }
    /* Each event adds or removes a buffer. This takes the series to be all that stayed. */
    uint64_t within = (series->last_born - series->first_born + series->count) / 2;
    uint64_t others = process->list.totals[series->ledger].count - series->count;
    return reader_sum_of(ledger) != process->mark ||
           within < bytes_over(ledger->allocations, others) / 3 * 2;
}

/* After the peak of a leak there is the rest of one pass, and then the program only frees. */
static bool went_on_after_peak(struct analysis_process *process, const struct growth_series *series)
{
    const struct reader_record *record = &process->file->record;
    if (process->at != ANALYSIS_AT_PEAK || is_from_every_call(process, series)) {
        return false;
    }
    uint64_t exit_event = record->marks[FORMAT_MARK_EXIT].event;
    uint64_t freed = 0;
    for (unsigned at = 0; at < record->ledger_count; at++) {
        const struct reader_ledger *ledger = &record->ledgers[at];
        freed += bytes_over(process->list.totals[at].count,
                            exit_event ? ledger->exit_count : ledger->live_count);
    }
    uint64_t events = bytes_over(exit_event ? exit_event : record->commit, process->list.event);
    uint64_t in_pass = record->ledgers[series->ledger].allocations / series->passes;
    return bytes_over(events, freed) / 2 > CLOSING_ALLOCATIONS + freed / 2 + 2 * in_pass;
}

struct growth growth_find(struct analysis_process *process)
{
    const struct reader_list *list = &process->list;
    struct growth growth = {
        .first_of_site = must_allocate(list->node_bytes / FORMAT_NODE_UNIT, sizeof(uint32_t)),
        .has_spare_gradients = has_spare_gradients(list)};
    for (size_t at = 0; at < list->count; at++) {
        if (can_pile_up(process, &growth, &list->buffers[at])) {
            gather(process, &growth, &list->buffers[at]);
        }
    }
    for (size_t at = 0; at < list->count; at++) {
        struct growth_series *series = series_of(process, &growth, &list->buffers[at]);
        if (series) {
            count_pass(series, &list->buffers[at]);
        }
    }
    for (size_t at = 0; at < growth.count; at++) {
        struct growth_series *series = &growth.series[at];
        series->is_growing = series->passes >= LEAST_PASSES && is_even(series);
    }
    join_bursts(process, &growth);
    for (size_t at = 0; at < growth.count; at++) {
        struct growth_series *series = &growth.series[at];
        series->is_growing =
            series->is_growing && !is_one_model(process, series) &&
            !was_joined(process, &growth, series) && is_still_rising(process, &growth, series) &&
            !is_one_step(process, series) && !went_on_after_peak(process, series) &&
            !is_within_one_call(process, series) && !is_only_loading(process, series) &&
            !was_one_burst(process, series) && !stopped_early(process, series) &&
            !is_arena(process, series);
    }
    return growth;
}

void growth_free(struct growth *growth)
{
    free(growth->series);
    free(growth->first_of_site);
}

/* The last moment of which both the time and the event are known. */
static struct watch_series_point last_known(const struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    bool is_peak = process->at == ANALYSIS_AT_PEAK;
    enum format_mark_kind mark = is_peak ? FORMAT_MARK_EXIT : process->mark;
    if (mark != READER_LATEST && record->marks[mark].event) {
        return (struct watch_series_point){record->marks[mark].monotonic_ns,
                                           record->marks[mark].event};
    }
    return (struct watch_series_point){process->end.monotonic_ns,
                                       is_peak ? record->commit : process->list.event};
}

static uint64_t time_of(const struct analysis_process *process, uint64_t event)
{
    const struct watch_series *samples = process->watched ? &process->watched->series : NULL;
    struct watch_series_point before = {0};
    struct watch_series_point after = last_known(process);
    for (uint32_t at = samples ? samples->count : 0; at-- && !before.monotonic_ns;) {
        *(samples->points[at].commit < event ? &before : &after) = samples->points[at];
    }
    if (samples && samples->count && !before.monotonic_ns) {
        before.monotonic_ns = process->file->record.identity.monotonic_ns;
    }
    if (!before.monotonic_ns || !event || after.monotonic_ns > INT64_MAX || after.commit < event ||
        after.monotonic_ns < before.monotonic_ns) {
        return FORMAT_UNKNOWN;
    }
    double share = (double)(event - before.commit) / (double)(after.commit - before.commit);
    return before.monotonic_ns +
           (uint64_t)(share * (double)(after.monotonic_ns - before.monotonic_ns));
}

uint64_t growth_ns_since(const struct analysis_process *process, uint64_t event)
{
    uint64_t end_ns = process->at == ANALYSIS_AT_PEAK ? time_of(process, process->list.event)
                                                      : last_known(process).monotonic_ns;
    uint64_t elapsed_ns = bytes_over(end_ns, time_of(process, event));
    return end_ns != FORMAT_UNKNOWN && elapsed_ns >= LEAST_TIMED_NS ? elapsed_ns : FORMAT_UNKNOWN;
}

uint64_t growth_per_second(uint64_t bytes, uint64_t nanoseconds)
{
    double rate = (double)bytes * 1e9 / (double)nanoseconds;
    return nanoseconds != FORMAT_UNKNOWN && rate < (double)INT64_MAX ? (uint64_t)rate
                                                                     : FORMAT_UNKNOWN;
}

static void rate_group(struct analysis_group *group, const struct growth *growth)
{
    const struct analysis_process *process = group->process;
    double per_pass = 0;
    uint64_t bytes = 0;
    uint64_t first_born = UINT64_MAX;
    for (uint32_t member = group->first_member; member != ANALYSIS_NO_MEMBER;
         member = process->next_member[member]) {
        const struct reader_buffer *buffer = &process->list.buffers[member];
        const struct growth_series *series = series_of(process, growth, buffer);
        if (series && series->is_growing) {
            per_pass += (double)buffer->bytes / series->passes;
            bytes += buffer->bytes;
            first_born = bytes_min(first_born, series->first_born);
        }
    }
    if (bytes) {
        group->bytes_per_pass = bytes_max((uint64_t)(per_pass + 0.5), 1);
        group->bytes_per_second = growth_per_second(bytes, growth_ns_since(process, first_born));
    }
}

void growth_rate_groups(struct analysis *analysis, const struct analysis_process *process,
                        const struct growth *growth)
{
    bool any = false;
    for (size_t at = 0; at < growth->count; at++) {
        any |= growth->series[at].is_growing;
    }
    for (size_t at = 0; any && at < analysis->group_count; at++) {
        if (analysis->groups[at].process == process) {
            rate_group(&analysis->groups[at], growth);
        }
    }
}
