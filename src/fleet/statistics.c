#include "fleet/statistics.h"

#include <math.h>

static const double Z_95 = 1.959964;

static double relative_variance(struct sum sum)
{
    return sum.variance / (sum.value * sum.value);
}

/*
 * The score interval of a Poisson count, for the count that would be as uncertain as this ratio.
 * Failures that cluster in a few loads, or a total from a few chosen loads, make that count small.
 */
struct estimate statistics_rate(struct sum events, struct sum total)
{
    double z_squared = Z_95 * Z_95;
    if (events.value <= 0) {
        double doubt = exp(Z_95 * sqrt(relative_variance(total)));
        return (struct estimate){0, 0, fmin(1, z_squared / total.value * doubt)};
    }
    double rate = fmin(1, events.value / total.value);
    double count = 1 / (relative_variance(events) + relative_variance(total));
    double middle = 1 + z_squared / (2 * count);
    double reach = sqrt(middle * middle - 1);
    return (struct estimate){rate, rate / (middle + reach), fmin(1, rate * (middle + reach))};
}

/* Mantel and Haenszel's weights. */
void comparison_add(struct comparison *comparison, const struct sum events[2],
                    const struct sum totals[2])
{
    if (totals[BEFORE].value <= 0 || totals[AFTER].value <= 0) {
        return;
    }
    double both = totals[BEFORE].value + totals[AFTER].value;
    for (int side = BEFORE; side <= AFTER; side++) {
        double weight = totals[!side].value / both;
        double weighted = weight * events[side].value;
        /* A class's events are only as good as its own total. */
        double variance = weight * weight * events[side].variance +
                          weighted * weighted * relative_variance(totals[side]);
        sum_add(&comparison->events[side], (struct sum){weighted, variance});
        sum_add(&comparison->totals[side], totals[side]);
    }
}

/* Wilson's bound on the split of the two sides' effective counts. */
double comparison_least_ratio(const struct comparison *comparison, int side, double z)
{
    struct sum more = comparison->events[side];
    struct sum fewer = comparison->events[!side];
    if (more.value <= 0) {
        return 0;
    }
    /* What one effective event weighs. A side with none is taken to cluster as the other does. */
    struct sum other_total = comparison->totals[!side];
    double unit = more.variance / more.value;
    double other_unit = fewer.value > 0
                            ? fewer.variance / fewer.value
                            : unit * comparison->totals[side].value / other_total.value *
                                  exp(z * sqrt(relative_variance(other_total)));
    double count = more.value / unit;
    double both = count + fewer.value / other_unit;
    double share =
        (count + z * z / 2 - z * sqrt(count * (both - count) / both + z * z / 4)) / (both + z * z);
    return share / (1 - share) * unit / other_unit;
}

double statistics_z_for(size_t comparisons)
{
    double z = 2;
    while (erfc(z / M_SQRT2) / 2 * (double)comparisons > 0.01) {
        z += 0.05;
    }
    return z;
}
