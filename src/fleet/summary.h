/* The answer to `memtally fleet`, as the JSON that docs/fleet.md describes. */
#ifndef MEMTALLY_FLEET_SUMMARY_H
#define MEMTALLY_FLEET_SUMMARY_H

#include <jansson.h>
#include <stdio.h>

#include "fleet/statistics.h"

/* Some cohorts, in an array that may be reordered. */
struct selection {
    const struct cohort **cohorts;
    size_t count;
};

/* ---- summary.c ---- */

/* Lists `top` groups of deaths, or all for 0. The totals cannot be added to afterwards. */
json_t *summary_of(struct totals *totals, const struct filter *filter, size_t top);
/* Null for empty text. */
json_t *summary_text(const char *text);
/* Null if the total is not known. */
json_t *summary_rate(struct sum events, struct sum total);
const char *summary_unit_name(enum unit unit);

/* ---- selection.c ---- */

enum dimension { BY_MODEL = 1, BY_RELEASE = 2, BY_DEVICE_CLASS = 4 };

/* Gives each cohort's `release_rank`: oldest first, and the unlabelled before all. */
void selection_rank_releases(struct cohort *cohorts, size_t count);
void selection_sort(struct selection selection, unsigned dimensions);
/* Takes off the first cohorts of a sorted selection, which are alike in those dimensions. */
struct selection selection_take(struct selection *rest, unsigned dimensions);
struct tally selection_tally(struct selection selection, enum unit unit);

/* ---- percentiles.c ---- */

/* The bins must be sorted. Null if nothing is known. */
json_t *percentiles_of(const struct table *bins, struct selection selection, enum unit unit,
                       enum measure measure);

/* ---- regressions.c ---- */

/* Adds the releases that made one model worse or, for UNIT_RUN, the runs. */
void regressions_find(json_t *found, struct selection selection, enum unit unit, double z);

/* ---- summary_text.c ---- */

void summary_write_text(FILE *out, const json_t *summary, size_t top);

#endif
