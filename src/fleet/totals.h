/* What a store adds up for `fleet`. Sums from several shards add, since a process is on one. */
#ifndef MEMTALLY_FLEET_TOTALS_H
#define MEMTALLY_FLEET_TOTALS_H

#include "fleet/containers.h"
#include "fleet/event.h"

struct filter_list {
    const char **values;
    size_t count;
};

/* An event must have one of the models, one of the releases and so on, and all of the tags. */
struct filter {
    int64_t since_us;
    int64_t until_us; /* exclusive */
    struct filter_list models;
    struct filter_list releases;
    struct filter_list device_classes;
    struct filter_list tags; /* "key=value" */
};

/* A sum over loads or runs, which are independent of each other, and its variance. */
struct sum {
    double value;
    double variance;
};

struct tally {
    struct sum total;
    struct sum ooms;
    struct sum failures;
};

struct cohort {
    int64_t id;
    /* NULL until the store has named it. */
    char *name;
    char *release;
    char *device_class;
    int64_t first_us;
    /* The summary works these two out. */
    size_t release_rank;
    bool has_bins;
    struct tally tallies[UNIT_COUNT];
};

struct bin {
    int64_t key; /* the cohort plus the bin */
    double weight;
};

/* The columns of the latest death in a group. */
#define DEATH_NUMBERS "time_us", "process_id", "site_line", "site_bytes"
#define DEATH_TEXTS                                                                                \
    "site_file", "site_dtype", "site_shape", "name", "end_open_kind", "release", "device_class",   \
        "host", "run", "program", "top_groups"
enum { DEATH_TIME, DEATH_PROCESS, DEATH_LINE, DEATH_BYTES, DEATH_NUMBER_COUNT };
enum {
    DEATH_FILE,
    DEATH_DTYPE,
    DEATH_SHAPE,
    DEATH_NAME,
    DEATH_STEP,
    DEATH_RELEASE,
    DEATH_DEVICE_CLASS,
    DEATH_HOST,
    DEATH_RUN,
    DEATH_PROGRAM,
    DEATH_GROUPS,
    DEATH_TEXT_COUNT,
};

struct death {
    int64_t key;
    int64_t count;
    int64_t ooms;
    /* The example is the latest for lack of memory or, with none of those, the latest. */
    int64_t numbers[DEATH_NUMBER_COUNT];
    char *texts[DEATH_TEXT_COUNT];
};

/* Starts as zeros. */
struct totals {
    struct table cohorts;
    struct table bins;
    struct table deaths;
    int64_t events;
    double lost_events;
    double lost_records;
    int64_t pruned_runs;
};

struct cohort *totals_cohort(struct totals *totals, int64_t id);
/* Takes over the three texts. */
void totals_name_cohort(struct totals *totals, int64_t id, int64_t first_us, char *texts[3]);
void totals_add_bin(struct totals *totals, int64_t key, double weight);
/* Takes over the texts. */
void totals_add_deaths(struct totals *totals, struct death *more);
void totals_free(struct totals *totals);

void sum_add(struct sum *sum, struct sum more);
void tally_add(struct tally *tally, const struct tally *more);

#endif
