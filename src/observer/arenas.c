#include "observer/arenas.h"

#include <stdbool.h>

enum { LEAST_STRETCHES = 3, LEAST_STRETCH_EXECUTIONS = 4 };

/* How far the rate may stray. Batches that double, as in a warm-up, stray by 2. */
#define SLACK 1.5

static double rate_between(struct arena_point from, struct arena_point to)
{
    return (double)(to.bytes - from.bytes) / (double)(to.execution - from.execution);
}

/* Stretches lengthen, so that small, uneven steps average out. */
static void add_point(struct arena_trend *trend, struct arena_point point)
{
    int64_t length = point.execution - trend->last.execution;
    if (!trend->last.bytes) {
        trend->first = trend->last = point;
        return;
    }
    if (length < LEAST_STRETCH_EXECUTIONS ||
        length < (trend->last.execution - trend->first.execution) / 2) {
        return;
    }
    double rate = rate_between(trend->last, point);
    double earlier = trend->stretches ? rate_between(trend->first, trend->last) : rate;
    if (rate > earlier * SLACK || earlier > rate * SLACK) {
        trend->first = trend->last;
        trend->stretches = 0;
    }
    trend->last = point;
    trend->stretches++;
}

void arena_follow(struct arena_trend *trend, struct observer_counts *counts, int64_t bytes)
{
    int64_t execution = counts->executions;
    if (bytes <= trend->highest_bytes) {
        counts->pool_rise_bytes = execution > trend->due_execution ? 0 : counts->pool_rise_bytes;
        return;
    }
    double step = (double)(bytes - trend->highest_bytes);
    add_point(trend, (struct arena_point){execution, trend->highest_bytes});
    trend->highest_bytes = bytes;
    double rate = trend->stretches ? rate_between(trend->first, trend->last) : 0;
    bool is_steady = trend->stretches >= LEAST_STRETCHES && rate >= 1;
    counts->pool_rise_bytes = is_steady ? (int64_t)rate : 0;
    if (is_steady) {
        /* One very large batch must not put the date off for ever. */
        double length = (double)(execution - trend->first.execution);
        double wait = step / rate * SLACK;
        wait = wait > 2 * length ? 2 * length : wait < length / 4 ? length / 4 : wait;
        trend->due_execution = execution + (int64_t)wait;
    }
}
