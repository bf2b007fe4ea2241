#include "fleet/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "render/json.h"
#include "support/memory.h"

enum { SCHEMA = 1 };

json_t *summary_text(const char *text)
{
    return render_json_text(*text ? text : NULL);
}

const char *summary_unit_name(enum unit unit)
{
    static const char *const NAMES[] = {"compile", "execution", "load", "run"};
    return NAMES[unit];
}

json_t *summary_rate(struct sum events, struct sum total)
{
    if (total.value <= 0) {
        return json_null();
    }
    struct estimate rate = statistics_rate(events, total);
    return json_pack("{s:f, s:f, s:f}", "estimate", rate.value, "low", rate.low, "high", rate.high);
}

static json_t *count_of(double count)
{
    return json_integer((json_int_t)fmin(round(count), 0x1p62));
}

static json_t *time_of(int64_t time_us)
{
    char text[40];
    struct tm parts;
    return gmtime_r(&(time_t){time_us / 1000000}, &parts) &&
                   strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts)
               ? json_string(text)
               : json_null();
}

static json_t *describe_tally(struct selection selection, enum unit unit)
{
    struct tally tally = selection_tally(selection, unit);
    /* With no chosen load, the total is unknown. */
    bool is_known = selection_tally(selection, unit == UNIT_RUN ? unit : UNIT_LOAD).total.value > 0;
    return must(json_pack("{s:o, s:o, s:o, s:o, s:o}", "total",
                          is_known ? count_of(tally.total.value) : json_null(), "ooms",
                          count_of(tally.ooms.value), "failures", count_of(tally.failures.value),
                          "oom_rate", summary_rate(tally.ooms, tally.total), "failure_rate",
                          summary_rate(tally.failures, tally.total)));
}

/* A model's row has a part for each unit. A row of runs has just the one, and no percentiles. */
static json_t *describe_row(const struct table *bins, struct selection selection,
                            unsigned dimensions)
{
    json_t *row = must(json_object());
    if (dimensions & BY_MODEL) {
        json_object_set_new(row, "model", summary_text(selection.cohorts[0]->name));
    }
    if (dimensions & BY_RELEASE) {
        json_object_set_new(row, "release", summary_text(selection.cohorts[0]->release));
    }
    if (dimensions & BY_DEVICE_CLASS) {
        json_object_set_new(row, "device_class", summary_text(selection.cohorts[0]->device_class));
    }
    if (!(dimensions & BY_MODEL)) {
        json_object_set_new(row, "run", describe_tally(selection, UNIT_RUN));
        return row;
    }
    for (enum unit unit = 0; unit < UNIT_RUN; unit++) {
        json_t *part = describe_tally(selection, unit);
        json_object_set_new(part, "peak_bytes",
                            percentiles_of(bins, selection, unit, MEASURE_PEAK));
        json_object_set_new(part, "remaining_bytes",
                            percentiles_of(bins, selection, unit, MEASURE_REMAINING));
        json_object_set_new(row, summary_unit_name(unit), part);
    }
    return row;
}

static json_t *describe_with_breakdowns(const struct table *bins, struct selection selection,
                                        unsigned dimensions)
{
    static const struct {
        const char *key;
        unsigned dimensions;
    } BREAKDOWNS[] = {{"by_release", BY_RELEASE},
                      {"by_device_class", BY_DEVICE_CLASS},
                      {"by_release_and_device_class", BY_RELEASE | BY_DEVICE_CLASS}};
    json_t *row = describe_row(bins, selection, dimensions);
    for (size_t at = 0; at < COUNT_OF(BREAKDOWNS); at++) {
        unsigned finer = dimensions | BREAKDOWNS[at].dimensions;
        json_t *rows = must(json_array());
        selection_sort(selection, finer);
        for (struct selection rest = selection; rest.count;) {
            json_array_append_new(rows, describe_row(bins, selection_take(&rest, finer), finer));
        }
        json_object_set_new(row, BREAKDOWNS[at].key, rows);
    }
    return row;
}

/* The cohorts that have something to say of loads, or of runs. The caller frees the array. */
static struct selection select_cohorts(const struct totals *totals, enum unit unit)
{
    struct selection all = {must_allocate(totals->cohorts.count, sizeof *all.cohorts), 0};
    for (size_t at = 0; at < totals->cohorts.count; at++) {
        const struct cohort *cohort = (struct cohort *)totals->cohorts.items + at;
        const struct tally *tally = &cohort->tallies[unit];
        if (cohort->name && (tally->total.value > 0 || tally->failures.value > 0 ||
                             (unit == UNIT_LOAD && cohort->has_bins))) {
            all.cohorts[all.count++] = cohort;
        }
    }
    selection_sort(all, unit == UNIT_RUN ? 0 : BY_MODEL);
    return all;
}

static int worst_model_first(const void *left, const void *right)
{
    const struct selection *first = left;
    const struct selection *second = right;
    struct tally one = selection_tally(*first, UNIT_LOAD);
    struct tally other = selection_tally(*second, UNIT_LOAD);
    double excess = one.ooms.value != other.ooms.value ? one.ooms.value - other.ooms.value
                                                       : one.failures.value - other.failures.value;
    return excess != 0 ? (excess > 0 ? -1 : 1)
                       : strcmp(first->cohorts[0]->name, second->cohorts[0]->name);
}

static size_t count_groups(struct selection selection, unsigned dimensions)
{
    size_t count = 0;
    for (selection_sort(selection, dimensions); selection.count; count++) {
        selection_take(&selection, dimensions);
    }
    return count;
}

static json_t *describe_models(const struct totals *totals, struct selection all,
                               json_t *regressions, double z)
{
    struct selection *models = must_allocate(all.count, sizeof *models);
    size_t count = 0;
    while (all.count) {
        models[count++] = selection_take(&all, BY_MODEL);
    }
    qsort(models, count, sizeof *models, worst_model_first);
    json_t *rows = must(json_array());
    for (size_t at = 0; at < count; at++) {
        json_array_append_new(rows, describe_with_breakdowns(&totals->bins, models[at], BY_MODEL));
        regressions_find(regressions, models[at], UNIT_EXECUTION, z);
        regressions_find(regressions, models[at], UNIT_COMPILE, z);
    }
    free(models);
    return rows;
}

static int commonest_death_first(const void *left, const void *right)
{
    const struct death *first = left;
    const struct death *second = right;
    if (first->ooms != second->ooms) {
        return first->ooms > second->ooms ? -1 : 1;
    }
    if (first->count != second->count) {
        return first->count > second->count ? -1 : 1;
    }
    return (first->key > second->key) - (first->key < second->key);
}

static json_t *parse_or_null(const char *text)
{
    json_t *value = json_loads(text, 0, NULL);
    return value ? value : json_null();
}

static json_t *describe_death(const struct death *death)
{
    char *const *texts = death->texts;
    char id[40];
    snprintf(id, sizeof id, "%016" PRIx64 "%016d", (uint64_t)death->numbers[DEATH_PROCESS], 0);
    json_t *example = json_pack(
        "{s:o, s:o, s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "run",
        summary_text(texts[DEATH_RUN]), "host", summary_text(texts[DEATH_HOST]), "program",
        summary_text(texts[DEATH_PROGRAM]), "event", id, "time",
        time_of(death->numbers[DEATH_TIME]), "release", summary_text(texts[DEATH_RELEASE]),
        "device_class", summary_text(texts[DEATH_DEVICE_CLASS]), "span_name",
        summary_text(texts[DEATH_NAME]), "span_kind", summary_text(texts[DEATH_STEP]), "bytes",
        render_json_figure((uint64_t)death->numbers[DEATH_BYTES]), "groups",
        parse_or_null(texts[DEATH_GROUPS]));
    return json_pack("{s:I, s:I, s:o, s:o, s:o, s:o, s:o}", "count", (json_int_t)death->count,
                     "ooms", (json_int_t)death->ooms, "file", summary_text(texts[DEATH_FILE]),
                     "line", render_json_figure((uint64_t)death->numbers[DEATH_LINE]), "dtype",
                     summary_text(texts[DEATH_DTYPE]), "shape", parse_or_null(texts[DEATH_SHAPE]),
                     "example", example);
}

static json_t *describe_deaths(struct totals *totals, size_t top)
{
    struct death *deaths = totals->deaths.items;
    if (deaths) {
        qsort(deaths, totals->deaths.count, sizeof *deaths, commonest_death_first);
    }
    json_t *rows = must(json_array());
    for (size_t at = 0; deaths && at < totals->deaths.count && (!top || at < top); at++) {
        json_array_append_new(rows, describe_death(&deaths[at]));
    }
    return rows;
}

static json_t *describe_filter(const struct filter *filter)
{
    static const char *const KEYS[] = {"models", "releases", "device_classes", "tags"};
    const struct filter_list *lists[] = {&filter->models, &filter->releases,
                                         &filter->device_classes, &filter->tags};
    json_t *object = json_pack(
        "{s:o, s:o}", "since", filter->since_us > 0 ? time_of(filter->since_us) : json_null(),
        "until", filter->until_us != INT64_MAX ? time_of(filter->until_us) : json_null());
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        json_t *values = must(json_array());
        for (size_t at = 0; at < lists[list]->count; at++) {
            json_array_append_new(values, render_json_text(lists[list]->values[at]));
        }
        json_object_set_new(object, KEYS[list], values);
    }
    return object;
}

static json_t *describe_gaps(const struct totals *totals, const json_t *models)
{
    size_t unsampled = 0;
    for (size_t at = 0; at < json_array_size(models); at++) {
        const json_t *loads = json_object_get(json_array_get(models, at), "load");
        unsampled += json_is_null(json_object_get(loads, "total"));
    }
    const struct {
        double count;
        const char *what;
    } gaps[] = {
        {(double)totals->pruned_runs, "Runs that were pruned before they were shipped"},
        {totals->lost_records, "Workers whose records were dropped, perhaps unshipped"},
        {totals->lost_events, "Events that overflowed a queue before they were collected"},
        {(double)unsampled, "Models with no rates, since none of their loads was sampled "
                            "(MEMTALLY_OBSERVER_SAMPLE_LOADS=1 samples every load)"},
    };
    json_t *sentences = must(json_array());
    for (size_t at = 0; at < COUNT_OF(gaps); at++) {
        if (gaps[at].count > 0) {
            json_array_append_new(sentences,
                                  json_sprintf("%s: %.0f.", gaps[at].what, gaps[at].count));
        }
    }
    return sentences;
}

json_t *summary_of(struct totals *totals, const struct filter *filter, size_t top)
{
    table_sort(&totals->bins, sizeof(struct bin));
    for (size_t at = 0; at < totals->bins.count; at++) {
        int64_t key = ((struct bin *)totals->bins.items)[at].key;
        totals_cohort(totals, key & -(INT64_C(1) << BIN_BITS))->has_bins = true;
    }
    selection_rank_releases(totals->cohorts.items, totals->cohorts.count);
    struct selection loads = select_cohorts(totals, UNIT_LOAD);
    struct selection runs = select_cohorts(totals, UNIT_RUN);
    /* An ending names a model only if it came inside one, so those alone would give no rate. */
    runs.count = filter->models.count ? 0 : runs.count;
    double z = statistics_z_for(4 * count_groups(loads, BY_MODEL | BY_RELEASE) +
                                2 * count_groups(runs, BY_RELEASE));
    json_t *regressions = must(json_array());
    json_t *models = describe_models(totals, loads, regressions, z);
    regressions_find(regressions, runs, UNIT_RUN, z);
    json_t *gaps = describe_gaps(totals, models);
    json_t *summary = json_pack(
        "{s:i, s:o, s:I, s:b, s:o, s:o, s:o, s:o, s:I, s:o}", "schema", SCHEMA, "filter",
        describe_filter(filter), "events", (json_int_t)totals->events, "complete",
        !json_array_size(gaps), "gaps", gaps, "regressions", regressions, "models", models, "runs",
        runs.count ? describe_with_breakdowns(NULL, runs, 0) : json_null(), "death_groups",
        (json_int_t)totals->deaths.count, "deaths", describe_deaths(totals, top));
    free(loads.cohorts);
    free(runs.cohorts);
    return must(summary);
}
