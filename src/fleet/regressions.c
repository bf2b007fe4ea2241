/*
 * Compares each release with all those since the last change, one device class at a time, so that
 * a release is not blamed for having reached smaller devices.
 */
#include <stdlib.h>
#include <string.h>

#include "fleet/summary.h"
#include "support/memory.h"

/* With enough events any two releases differ, so a change must also be at least this large. */
static const double LEAST_CHANGE = 1.1;

struct device_class {
    int64_t key;
    const char *name;
    struct tally sides[2];
};

struct search {
    json_t *found;
    enum unit unit;
    bool counts_ooms;
    double z;
    struct table classes;
    /* The first and last releases that the next is compared with. */
    const char *first_before;
    const char *last_before;
    /* The first of the regressions that no release has yet undone. */
    size_t first_open;
};

/* Failures with another cause are followed apart from OOMs, so that one fault is told once. */
static struct sum events_of(const struct search *search, const struct tally *tally)
{
    return search->counts_ooms ? tally->ooms
                               : (struct sum){tally->failures.value - tally->ooms.value,
                                              tally->failures.variance - tally->ooms.variance};
}

static struct comparison compare(const struct search *search, const struct device_class *classes,
                                 size_t count)
{
    struct comparison comparison = {0};
    for (const struct device_class *class = classes; class < classes + count; class ++) {
        const struct tally *sides = class->sides;
        comparison_add(&comparison,
                       (struct sum[]){events_of(search, &sides[0]), events_of(search, &sides[1])},
                       (struct sum[]){sides[0].total, sides[1].total});
    }
    return comparison;
}

static json_t *list_worse_classes(const struct search *search)
{
    json_t *names = must(json_array());
    const struct device_class *classes = search->classes.items;
    double z = statistics_z_for(search->classes.count);
    for (size_t at = 0; at < search->classes.count; at++) {
        struct comparison comparison = compare(search, &classes[at], 1);
        if (*classes[at].name && comparison_least_ratio(&comparison, AFTER, z) > LEAST_CHANGE) {
            json_array_append_new(names, summary_text(classes[at].name));
        }
    }
    return names;
}

static json_t *rate_of_side(const struct search *search, int side)
{
    struct tally tally = {0};
    for (size_t at = 0; at < search->classes.count; at++) {
        const struct tally *sides = ((struct device_class *)search->classes.items)[at].sides;
        if (sides[BEFORE].total.value > 0 && sides[AFTER].total.value > 0) {
            tally_add(&tally, &sides[side]);
        }
    }
    return summary_rate(events_of(search, &tally), tally.total);
}

static void report(const struct search *search, const struct cohort *example,
                   const struct comparison *comparison)
{
    double before = comparison->events[BEFORE].value;
    json_array_append_new(
        search->found,
        json_pack("{s:o, s:o, s:s, s:s, s:[oo], s:o, s:o, s:o, s:f, s:o, s:n}", "model",
                  summary_text(search->unit == UNIT_RUN ? "" : example->name), "release",
                  summary_text(example->release), "per", summary_unit_name(search->unit), "of",
                  search->counts_ooms ? "ooms" : "other_failures", "compared_with",
                  summary_text(search->first_before), summary_text(search->last_before), "before",
                  rate_of_side(search, BEFORE), "after", rate_of_side(search, AFTER), "ratio",
                  before > 0 ? json_real(comparison->events[AFTER].value / before) : json_null(),
                  "least_ratio", comparison_least_ratio(comparison, AFTER, search->z),
                  "device_classes", list_worse_classes(search), "improved_in"));
}

static void consider_release(struct search *search, struct selection release)
{
    const struct cohort *example = release.cohorts[0];
    for (size_t at = 0; at < release.count; at++) {
        const char *name = release.cohorts[at]->device_class;
        struct device_class *class =
            table_item(&search->classes, (int64_t)hash_text(0, name, strlen(name)), sizeof *class);
        class->name = name;
        tally_add(&class->sides[AFTER], &release.cohorts[at]->tallies[search->unit]);
    }
    struct device_class *classes = search->classes.items;
    struct comparison comparison = compare(search, classes, search->classes.count);
    bool is_worse = comparison_least_ratio(&comparison, AFTER, search->z) > LEAST_CHANGE;
    bool is_better = comparison_least_ratio(&comparison, BEFORE, search->z) > LEAST_CHANGE;
    if (is_worse) {
        report(search, example, &comparison);
    }
    for (; is_better && search->first_open < json_array_size(search->found); search->first_open++) {
        json_object_set_new(json_array_get(search->found, search->first_open), "improved_in",
                            summary_text(example->release));
    }
    for (size_t at = 0; at < search->classes.count; at++) {
        if (is_worse || is_better) {
            classes[at].sides[BEFORE] = (struct tally){0};
        }
        tally_add(&classes[at].sides[BEFORE], &classes[at].sides[AFTER]);
        classes[at].sides[AFTER] = (struct tally){0};
    }
    if (is_worse || is_better || !search->first_before) {
        search->first_before = example->release;
    }
    search->last_before = example->release;
}

void regressions_find(json_t *found, struct selection selection, enum unit unit, double z)
{
    selection_sort(selection, BY_RELEASE | BY_DEVICE_CLASS);
    for (int counts_ooms = true; counts_ooms >= false; counts_ooms--) {
        struct search search = {found, unit, counts_ooms, z, .first_open = json_array_size(found)};
        for (struct selection rest = selection; rest.count;) {
            struct selection release = selection_take(&rest, BY_RELEASE);
            if (*release.cohorts[0]->release && selection_tally(release, unit).total.value > 0) {
                consider_release(&search, release);
            }
        }
        table_free(&search.classes);
    }
}
