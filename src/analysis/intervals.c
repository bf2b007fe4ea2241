#include "analysis/intervals.h"

#include <stdlib.h>

#include "observer/snapshot.h"
#include "support/memory.h"
#include "watch/parts.h"

enum { MOST_LANES = 64 };

/* Takes monotonic times. */
static void add(struct intervals *list, const struct analysis *analysis, struct interval interval)
{
    uint64_t duration_ns = bytes_min(analysis_duration_ns(analysis), INT64_MAX);
    interval.end_ns =
        bytes_min(bytes_over(interval.end_ns, analysis->start_monotonic_ns), duration_ns);
    interval.begin_ns =
        bytes_min(bytes_over(interval.begin_ns, analysis->start_monotonic_ns), interval.end_ns);
    *APPEND(list->intervals, list->count) = interval;
}

/* The queue also holds endings, unloads and events of the previous run. */
static bool is_own_span(const struct observer_snapshot *observed,
                        const struct memtally_event *event)
{
    return event->process_id == observed->ending.process_id && event->kind &&
           event->kind <= MEMTALLY_EVENT_PHASE && event->duration_ns >= 0;
}

static void add_logged(struct intervals *list, const struct analysis *analysis,
                       const struct analysis_process *process, const struct memtally_event *event)
{
    const struct format_identity *identity = &process->file->record.identity;
    uint64_t end_ns = (uint64_t)event->time_ns - identity->wall_ns + identity->monotonic_ns;
    add(list, analysis,
        (struct interval){process, observer_kind_name(event->kind), event->name,
                          bytes_over(end_ns, (uint64_t)event->duration_ns), end_ns,
                          (uint64_t)event->peak_array_bytes, .has_failed = !event->success});
}

static bool is_logged(const struct observer_snapshot *observed, uint64_t key)
{
    for (size_t at = 0; at < observed->event_count; at++) {
        const struct memtally_event *event = &observed->events[at].event;
        if (is_own_span(observed, event) && (uint64_t)event->span == key) {
            return true;
        }
    }
    return false;
}

static void add_process(struct intervals *list, const struct analysis *analysis,
                        const struct analysis_process *process)
{
    const struct observer_snapshot *observed = process->observed;
    for (size_t at = 0; at < observed->event_count; at++) {
        if (is_own_span(observed, &observed->events[at].event)) {
            add_logged(list, analysis, process, &observed->events[at].event);
        }
    }
    for (size_t at = 0; at < observed->history_count; at++) {
        const struct observer_past_span *span = &observed->history[at];
        if (!is_logged(observed, span->key)) {
            add(list, analysis,
                (struct interval){process, observer_kind_name((unsigned)span->kind), span->name,
                                  span->began_ns, span->ended_ns,
                                  (uint64_t)span->peak_array_bytes});
        }
    }
    for (size_t at = 0; at < observed->span_count; at++) {
        const struct observer_open_span *span = &observed->spans[at];
        uint64_t end_ns = bytes_min(process->end.monotonic_ns, analysis->end.monotonic_ns);
        add(list, analysis,
            (struct interval){process, observer_kind_name(span->kind), span->name,
                              span->span.began_ns,
                              end_ns == FORMAT_UNKNOWN ? span->span.began_ns : end_ns,
                              FORMAT_UNKNOWN, .is_open = true});
    }
}

/* Of two that begin together, the longer is the outer. */
static int by_time(const void *left, const void *right)
{
    const struct interval *first = left;
    const struct interval *second = right;
    if (first->begin_ns != second->begin_ns) {
        return first->begin_ns < second->begin_ns ? -1 : 1;
    }
    return (first->end_ns < second->end_ns) - (first->end_ns > second->end_ns);
}

/* Drops those that find no lane, and returns how many are left. */
static size_t assign_lanes(struct interval *intervals, size_t count)
{
    uint64_t free_at_ns[MOST_LANES] = {0};
    size_t kept = 0;
    qsort(intervals, count, sizeof *intervals, by_time);
    for (size_t at = 0; at < count; at++) {
        struct interval interval = intervals[at];
        while (interval.lane < MOST_LANES && free_at_ns[interval.lane] > interval.begin_ns) {
            interval.lane++;
        }
        if (interval.lane < MOST_LANES) {
            free_at_ns[interval.lane] = interval.end_ns + 1;
            intervals[kept++] = interval;
        }
    }
    return kept;
}

struct intervals intervals_of(const struct analysis *analysis)
{
    struct intervals list = {0};
    for (size_t at = 0; at < analysis->process_count; at++) {
        size_t first = list.count;
        if (analysis->processes[at].observed) {
            add_process(&list, analysis, &analysis->processes[at]);
        }
        if (list.count > first) {
            list.count = first + assign_lanes(&list.intervals[first], list.count - first);
        }
    }
    return list;
}
