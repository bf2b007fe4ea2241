/* Estimates and their uncertainty. docs/fleet.md gives the reasoning. */
#ifndef MEMTALLY_FLEET_STATISTICS_H
#define MEMTALLY_FLEET_STATISTICS_H

#include "fleet/totals.h"

struct estimate {
    double value;
    double low;
    double high;
};

/* A share from 0 to 1, with its 95% interval. `total` must not be 0. */
struct estimate statistics_rate(struct sum events, struct sum total);

/* Two releases, like for like: each device class adds one pair. It starts as zeros. */
struct comparison {
    /* The events of each side, weighted by the other's share of the total. */
    struct sum events[2];
    struct sum totals[2];
};

enum { BEFORE, AFTER };

/* A class that lacks a total on either side is left out. */
void comparison_add(struct comparison *comparison, const struct sum events[2],
                    const struct sum totals[2]);
/* The least that one side's rate is, as a multiple of the other's, at `z` standard deviations. */
double comparison_least_ratio(const struct comparison *comparison, int side, double z);
/* The z at which so many comparisons raise a false alarm less than once in 100 times. */
double statistics_z_for(size_t comparisons);

#endif
