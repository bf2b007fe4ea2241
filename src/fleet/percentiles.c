#include <stdlib.h>

#include "fleet/summary.h"
#include "support/memory.h"

enum { SIZES = 1 << BIN_SIZE_BITS };

/* Spans that are always logged say little of the rest, unless they are nearly all there is. */
static const double NEARLY_ALL = 0.9;

struct histogram {
    /* Always logged, and sampled. */
    double weights[2][SIZES];
    double sums[2];
    unsigned lowest;
    unsigned highest;
};

static void add_series(struct histogram *histogram, const struct table *table, int64_t first_key,
                       bool sampled)
{
    const struct bin *bins = table->items;
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        *(bins[middle].key < first_key ? &low : &high) = middle + (bins[middle].key < first_key);
    }
    for (; low < table->count && bins[low].key - first_key < SIZES; low++) {
        unsigned size = (unsigned)(bins[low].key - first_key);
        histogram->weights[sampled][size] += bins[low].weight;
        histogram->sums[sampled] += bins[low].weight;
        if (bin_bytes(size) != MEMTALLY_UNKNOWN) {
            histogram->lowest = size < histogram->lowest ? size : histogram->lowest;
            histogram->highest = size > histogram->highest ? size : histogram->highest;
        }
    }
}

static json_t *percentile(const struct histogram *histogram, double scale, double share)
{
    double sum = 0;
    for (unsigned size = histogram->lowest; size <= histogram->highest; size++) {
        sum += histogram->weights[false][size] + scale * histogram->weights[true][size];
    }
    unsigned size = histogram->lowest;
    for (double below = 0; size < histogram->highest; size++) {
        below += histogram->weights[false][size] + scale * histogram->weights[true][size];
        if (below >= share * sum) {
            break;
        }
    }
    return json_integer(bin_bytes(size));
}

json_t *percentiles_of(const struct table *bins, struct selection selection, enum unit unit,
                       enum measure measure)
{
    static const struct {
        const char *name;
        double share;
    } POINTS[][3] = {
        [MEASURE_PEAK] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}},
        [MEASURE_REMAINING] = {{"p50", 0.5}, {"p10", 0.1}, {"p1", 0.01}},
    };
    struct histogram *histogram = must_allocate(1, sizeof *histogram);
    histogram->lowest = SIZES;
    for (size_t at = 0; at < selection.count; at++) {
        for (int sampled = false; sampled <= true; sampled++) {
            int64_t series = (int64_t)bin_series(unit, measure, sampled) << BIN_SIZE_BITS;
            add_series(histogram, bins, selection.cohorts[at]->id | series, sampled);
        }
    }
    /* Every 500th execution is sampled, so a load's last few hundred have no sample of their own.
     */
    double total = selection_tally(selection, unit).total.value;
    double routine = total - histogram->sums[false];
    bool has_samples = histogram->sums[true] > 0;
    double scale = unit == UNIT_EXECUTION && has_samples && routine > histogram->sums[true]
                       ? routine / histogram->sums[true]
                       : 1;
    bool is_fair = has_samples || (total > 0 && histogram->sums[false] >= NEARLY_ALL * total);
    json_t *object = histogram->lowest <= histogram->highest ? must(json_object()) : json_null();
    for (size_t at = 0; json_is_object(object) && at < COUNT_OF(*POINTS); at++) {
        json_object_set_new(object, POINTS[measure][at].name,
                            is_fair ? percentile(histogram, scale, POINTS[measure][at].share)
                                    : json_null());
    }
    json_object_set_new(
        object, measure == MEASURE_PEAK ? "max" : "min",
        json_integer(bin_bytes(measure == MEASURE_PEAK ? histogram->highest : histogram->lowest)));
    free(histogram);
    return object;
}
