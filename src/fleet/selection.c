/* Grouping cohorts, and putting releases in order. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/summary.h"
#include "support/memory.h"

struct release {
    const char *name;
    int64_t first_us;
    struct selection cohorts;
};

/* "7", "1.2", "v1.10.0-rc1" and "2026-11-03" are, but not a commit's hash such as "1f3a9c0". */
static bool is_version(const char *name)
{
    return fnmatch("?([vV])+([0-9])?([-.+_ ]*)", name, FNM_EXTMATCH) == 0;
}

static int compare_versions(const char *first, const char *second)
{
    first += (*first | ' ') == 'v';
    second += (*second | ' ') == 'v';
    size_t shared = 0;
    while (first[shared] && first[shared] == second[shared]) {
        shared++;
    }
    /* "1.2-rc1" and "1.2rc1" come before "1.2". */
    const char *rest = first[shared] ? first + shared : second + shared;
    if (!first[shared] != !second[shared] && fnmatch("?(-)[a-zA-Z]*", rest, FNM_EXTMATCH) == 0) {
        return first[shared] ? -1 : 1;
    }
    return strverscmp(first, second);
}

static int by_version(const void *left, const void *right)
{
    const char *first = ((const struct release *)left)->name;
    const char *second = ((const struct release *)right)->name;
    int order = compare_versions(first, second);
    return order ? order : strcmp(first, second);
}

static int by_first_sight(const void *left, const void *right)
{
    const struct release *first = left;
    const struct release *second = right;
    int order = !*second->name - !*first->name;
    if (!order) {
        order = (first->first_us > second->first_us) - (first->first_us < second->first_us);
    }
    return order ? order : strcmp(first->name, second->name);
}

/* Versions are sorted among the places that they hold, so that a stray "dev" upsets nothing. */
static void sort_releases(struct release *releases, size_t count)
{
    qsort(releases, count, sizeof *releases, by_first_sight);
    struct release *versions = must_allocate(count, sizeof *versions);
    size_t version_count = 0;
    for (size_t at = 0; at < count; at++) {
        if (is_version(releases[at].name)) {
            versions[version_count++] = releases[at];
        }
    }
    qsort(versions, version_count, sizeof *versions, by_version);
    for (size_t at = 0, next = 0; at < count; at++) {
        if (is_version(releases[at].name)) {
            releases[at] = versions[next++];
        }
    }
    free(versions);
}

static int compare_in(const struct cohort *first, const struct cohort *second, unsigned dimensions)
{
    int order = dimensions & BY_MODEL ? strcmp(first->name, second->name) : 0;
    if (!order && dimensions & BY_RELEASE) {
        order = first->release_rank != second->release_rank
                    ? (first->release_rank > second->release_rank ? 1 : -1)
                    : strcmp(first->release, second->release);
    }
    if (!order && dimensions & BY_DEVICE_CLASS) {
        order = strcmp(first->device_class, second->device_class);
    }
    return order;
}

/* Ties are broken too, so that sums are made in the same order whatever the store. */
static int by_dimensions(const void *left, const void *right, void *dimensions)
{
    const struct cohort *first = *(const struct cohort *const *)left;
    const struct cohort *second = *(const struct cohort *const *)right;
    int order = compare_in(first, second, *(unsigned *)dimensions);
    return order ? order : (first->id > second->id) - (first->id < second->id);
}

void selection_sort(struct selection selection, unsigned dimensions)
{
    qsort_r(selection.cohorts, selection.count, sizeof *selection.cohorts, by_dimensions,
            &dimensions);
}

struct selection selection_take(struct selection *rest, unsigned dimensions)
{
    struct selection alike = {rest->cohorts, 0};
    while (alike.count < rest->count &&
           compare_in(rest->cohorts[0], rest->cohorts[alike.count], dimensions) == 0) {
        alike.count++;
    }
    *rest = (struct selection){rest->cohorts + alike.count, rest->count - alike.count};
    return alike;
}

struct tally selection_tally(struct selection selection, enum unit unit)
{
    struct tally tally = {0};
    for (size_t at = 0; at < selection.count; at++) {
        tally_add(&tally, &selection.cohorts[at]->tallies[unit]);
    }
    return tally;
}

void selection_rank_releases(struct cohort *cohorts, size_t count)
{
    struct selection all = {must_allocate(count, sizeof *all.cohorts), 0};
    for (size_t at = 0; at < count; at++) {
        if (cohorts[at].name) {
            all.cohorts[all.count++] = &cohorts[at];
        }
    }
    selection_sort(all, BY_RELEASE);
    struct release *releases = must_allocate(count, sizeof *releases);
    size_t release_count = 0;
    for (struct selection rest = all; rest.count; release_count++) {
        struct selection alike = selection_take(&rest, BY_RELEASE);
        struct release *release = &releases[release_count];
        *release = (struct release){alike.cohorts[0]->release, INT64_MAX, alike};
        for (size_t at = 0; at < alike.count; at++) {
            if (alike.cohorts[at]->first_us < release->first_us) {
                release->first_us = alike.cohorts[at]->first_us;
            }
        }
    }
    sort_releases(releases, release_count);
    for (size_t rank = 0; rank < release_count; rank++) {
        for (size_t at = 0; at < releases[rank].cohorts.count; at++) {
            cohorts[releases[rank].cohorts.cohorts[at] - cohorts].release_rank = rank;
        }
    }
    free(releases);
    free(all.cohorts);
}
