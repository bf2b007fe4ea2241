#include "fleet/totals.h"

#include <stdlib.h>
#include <string.h>

struct cohort *totals_cohort(struct totals *totals, int64_t id)
{
    return table_item(&totals->cohorts, id, sizeof(struct cohort));
}

static void free_names(struct cohort *cohort)
{
    free(cohort->name);
    free(cohort->release);
    free(cohort->device_class);
}

void totals_name_cohort(struct totals *totals, int64_t id, int64_t first_us, char *texts[3])
{
    struct cohort *cohort = totals_cohort(totals, id);
    if (!cohort->name || first_us < cohort->first_us) {
        cohort->first_us = first_us;
    }
    free_names(cohort);
    cohort->name = texts[0];
    cohort->release = texts[1];
    cohort->device_class = texts[2];
}

void totals_add_bin(struct totals *totals, int64_t key, double weight)
{
    ((struct bin *)table_item(&totals->bins, key, sizeof(struct bin)))->weight += weight;
}

static void free_example(struct death *death)
{
    for (size_t at = 0; at < DEATH_TEXT_COUNT; at++) {
        free(death->texts[at]);
    }
}

static bool is_better_example(const struct death *death, const struct death *than)
{
    if (!death->ooms != !than->ooms) {
        return death->ooms;
    }
    size_t deciding =
        death->numbers[DEATH_TIME] != than->numbers[DEATH_TIME] ? DEATH_TIME : DEATH_PROCESS;
    return death->numbers[deciding] > than->numbers[deciding];
}

void totals_add_deaths(struct totals *totals, struct death *more)
{
    struct death *death = table_item(&totals->deaths, more->key, sizeof *death);
    if (!death->count || is_better_example(more, death)) {
        free_example(death);
        memcpy(death->numbers, more->numbers, sizeof death->numbers);
        memcpy(death->texts, more->texts, sizeof death->texts);
    } else {
        free_example(more);
    }
    death->count += more->count;
    death->ooms += more->ooms;
}

void totals_free(struct totals *totals)
{
    for (size_t at = 0; at < totals->cohorts.count; at++) {
        free_names((struct cohort *)totals->cohorts.items + at);
    }
    for (size_t at = 0; at < totals->deaths.count; at++) {
        free_example((struct death *)totals->deaths.items + at);
    }
    table_free(&totals->cohorts);
    table_free(&totals->bins);
    table_free(&totals->deaths);
}

void sum_add(struct sum *sum, struct sum more)
{
    sum->value += more.value;
    sum->variance += more.variance;
}

void tally_add(struct tally *tally, const struct tally *more)
{
    sum_add(&tally->total, more->total);
    sum_add(&tally->ooms, more->ooms);
    sum_add(&tally->failures, more->failures);
}
