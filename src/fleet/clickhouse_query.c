/*
 * Has each shard add up its own events. FINAL drops the copies that have not yet been merged
 * away; it is slow, so a query that takes only maxima does without.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "fleet/clickhouse.h"
#include "support/memory.h"

/* The parts that the queries share. */
struct scope {
    const struct filter *filter;
    char *events;
    char *cohorts;
    /* Conditions, with and without the start of the period. */
    char *within;
    char *until;
};

/* ClickHouse 18 has no parameters, so a user's text travels as hexadecimal digits. */
static void write_text(struct bytes *sql, const char *text)
{
    bytes_print(sql, "unhex('");
    for (; *text; text++) {
        bytes_print(sql, "%02X", (unsigned char)*text);
    }
    bytes_print(sql, "')");
}

static void write_choice(struct bytes *sql, const char *column, const struct filter_list *list)
{
    for (size_t at = 0; at < list->count; at++) {
        bytes_print(sql, "%s`%s` = ", at ? " OR " : " AND (", column);
        write_text(sql, list->values[at]);
    }
    bytes_print(sql, "%s", list->count ? ")" : "");
}

static struct scope scope_of(const char *database, const struct filter *filter)
{
    struct bytes sql = {0};
    bytes_add(&sql, "", 0);
    if (filter->until_us != INT64_MAX) {
        bytes_print(&sql, " AND time_us < %" PRId64, filter->until_us);
    }
    bool chooses_cohorts =
        filter->models.count || filter->releases.count || filter->device_classes.count;
    bool chooses = chooses_cohorts || filter->tags.count;
    bytes_print(&sql, "%s", chooses ? " AND (1" : "");
    if (chooses_cohorts) {
        bytes_print(&sql, " AND cohort IN (SELECT cohort FROM `%s`.cohorts WHERE 1", database);
        write_choice(&sql, "name", &filter->models);
        write_choice(&sql, "release", &filter->releases);
        write_choice(&sql, "device_class", &filter->device_classes);
        bytes_print(&sql, ")");
    }
    for (size_t at = 0; at < filter->tags.count; at++) {
        bytes_print(&sql, " AND position(concat(',', tags, ','), concat(',', ");
        write_text(&sql, filter->tags.values[at]);
        bytes_print(&sql, ", ',')) > 0");
    }
    if (chooses) {
        bytes_print(&sql, " OR lane = %d)", LANE_LOSS);
    }
    char *within = filter->since_us > 0
                       ? must_format("%s AND time_us >= %" PRId64, sql.data, filter->since_us)
                       : must_format("%s", sql.data);
    return (struct scope){filter, must_format("`%s`.events", database),
                          must_format("`%s`.cohorts", database), within, sql.data};
}

static struct sum read_sum(struct rows *rows)
{
    double value = rows_real(rows);
    return (struct sum){value, rows_real(rows)};
}

#define LOAD_COLUMNS                                                                               \
    "max(cohort) AS c, toFloat64(max(load_weight)) AS w, toFloat64(max(ifNull(executions, 0))"

/* Grouping by load is slow, and only the loads with no final count need it. */
static char *select_whole_loads(const struct scope *scope)
{
    char *finished =
        must_format("WHERE lane = %d AND load_weight > 0%s", LANE_UNLOAD, scope->until);
    char *sql = must_format(
        "SELECT cohort AS c, toFloat64(load_weight) AS w, toFloat64(ifNull(executions, 0)) AS n"
        " FROM %s FINAL %s UNION ALL SELECT " LOAD_COLUMNS ") AS n"
        " FROM %s PREWHERE load_id NOT IN (SELECT load_id FROM %s %s)"
        " WHERE lane != %d AND load_weight > 0%s GROUP BY load_id",
        scope->events, finished, scope->events, scope->events, finished, LANE_UNLOAD, scope->until);
    free(finished);
    return sql;
}

static char *select_loads_since(const struct scope *scope, int64_t since_us)
{
    return must_format("SELECT " LOAD_COLUMNS " - max(ifNull(executions, 0) * (time_us < %" PRId64
                       "))) AS n"
                       " FROM %s WHERE load_weight > 0%s"
                       " GROUP BY load_id HAVING max(time_us) >= %" PRId64,
                       since_us, scope->events, scope->until, since_us);
}

/* A chosen load stands for `w` loads, each with the `n` executions that it made in the period. */
static char *ask_loads(const struct scope *scope)
{
    int64_t since_us = scope->filter->since_us;
    char *loads = since_us > 0 ? select_loads_since(scope, since_us) : select_whole_loads(scope);
    char *sql = must_format("SELECT c, sum(w), sum(w * (w - 1)), sum(w * n),"
                            " sum(w * (w - 1) * n * n) FROM (%s) GROUP BY c",
                            loads);
    free(loads);
    return sql;
}

static void read_loads(struct rows *rows, struct totals *totals)
{
    struct tally *tallies = totals_cohort(totals, rows_integer(rows))->tallies;
    struct sum loads = read_sum(rows);
    sum_add(&tallies[UNIT_COMPILE].total, loads);
    sum_add(&tallies[UNIT_LOAD].total, loads);
    sum_add(&tallies[UNIT_EXECUTION].total, read_sum(rows));
}

/* PREWHERE spares FINAL the clean endings, but keeps every copy of the others. */
static char *select_failed(const struct scope *scope, const char *condition)
{
    return must_format(
        "%s FINAL PREWHERE process_id IN (SELECT process_id FROM %s WHERE failed AND %s)"
        " WHERE failed AND %s%s",
        scope->events, scope->events, condition, condition, scope->within);
}

static char *ask_failures(const struct scope *scope)
{
    struct bytes sql = {0};
    char *spans = must_format("lane IN (%d, %d) AND step > 0", LANE_FAILED, LANE_END);
    char *failed = select_failed(scope, spans);
    bytes_print(&sql, "SELECT c");
    for (int at = 0; at < 2 * UNIT_RUN; at++) {
        bytes_print(&sql, ", sum(y%d), sum(y%d * y%d)", at, at, at);
    }
    bytes_print(&sql,
                " FROM (SELECT max(cohort) AS c,"
                " max(loads * oom * compiling) AS y0, max(loads * compiling) AS y1,"
                " sum(spans * oom * (1 - compiling)) AS y2, sum(spans * (1 - compiling)) AS y3,"
                " max(loads * oom) AS y4, max(loads) AS y5"
                " FROM (SELECT load_id, cohort, oom, step = %d AS compiling,"
                " toFloat64(weight) * `count` AS spans,"
                " toFloat64(if(weight > 1 AND load_weight > 1, load_weight, 1)) AS loads"
                " FROM %s) GROUP BY load_id) GROUP BY c",
                MEMTALLY_EVENT_COMPILE, failed);
    free(spans);
    free(failed);
    return sql.data;
}

static void read_failures(struct rows *rows, struct totals *totals)
{
    struct tally *tallies = totals_cohort(totals, rows_integer(rows))->tallies;
    for (enum unit unit = 0; unit < UNIT_RUN; unit++) {
        sum_add(&tallies[unit].ooms, read_sum(rows));
        sum_add(&tallies[unit].failures, read_sum(rows));
    }
}

static char *ask_bins(const struct scope *scope)
{
    return must_format("SELECT cohort + arrayJoin([peak_bin, remaining_bin]) AS bin_key,"
                       " sum(toFloat64(weight) * `count`), count()"
                       " FROM %s FINAL WHERE lane <= %d%s GROUP BY bin_key",
                       scope->events, LANE_UNLOAD, scope->within);
}

static void read_bins(struct rows *rows, struct totals *totals)
{
    int64_t key = rows_integer(rows);
    totals_add_bin(totals, key, rows_real(rows));
    int64_t events = rows_integer(rows);
    totals->events += bin_measure((unsigned)key) == MEASURE_PEAK ? events : 0;
}

static char *ask_runs(const struct scope *scope)
{
    return must_format("SELECT cohort, countIf(NOT ((lane = %d) AS is_loss)),"
                       " countIf(is_loss AND ifNull(lost_events, 0) + ifNull(lost_records, 0) = 0),"
                       " countIf((lane = %d AND NOT worker) AS is_run),"
                       " countIf(is_run AND oom), countIf(is_run AND failed),"
                       " sum(toFloat64(ifNull(lost_events, 0))),"
                       " sum(toFloat64(ifNull(lost_records, 0)))"
                       " FROM %s FINAL WHERE lane >= %d%s GROUP BY cohort",
                       LANE_LOSS, LANE_END, scope->events, LANE_END, scope->within);
}

static void read_runs(struct rows *rows, struct totals *totals)
{
    struct cohort *cohort = totals_cohort(totals, rows_integer(rows));
    totals->events += rows_integer(rows);
    totals->pruned_runs += rows_integer(rows);
    double runs = (double)rows_integer(rows);
    double ooms = (double)rows_integer(rows);
    double failures = (double)rows_integer(rows);
    tally_add(&cohort->tallies[UNIT_RUN],
              &(struct tally){{runs, 0}, {ooms, ooms}, {failures, failures}});
    totals->lost_events += rows_real(rows);
    totals->lost_records += rows_real(rows);
}

static char *ask_deaths(const struct scope *scope)
{
    static const char *const NUMBERS[] = {DEATH_NUMBERS};
    static const char *const TEXTS[] = {DEATH_TEXTS};
    struct bytes sql = {0};
    bytes_print(&sql, "SELECT death, count(), countIf(oom), argMax(");
    for (size_t at = 0; at < DEATH_NUMBER_COUNT; at++) {
        bytes_print(&sql, "%sifNull(%s, -1)", at ? ", " : "(", NUMBERS[at]);
    }
    for (size_t at = 0; at < DEATH_TEXT_COUNT; at++) {
        bytes_print(&sql, ", `%s`", TEXTS[at]);
    }
    char *endings = must_format("lane = %d", LANE_END);
    char *failed = select_failed(scope, endings);
    bytes_print(&sql, "), (oom, time_us, process_id)) FROM %s GROUP BY death", failed);
    free(endings);
    free(failed);
    return sql.data;
}

static void read_deaths(struct rows *rows, struct totals *totals)
{
    struct death death = {rows_integer(rows)};
    death.count = rows_integer(rows);
    death.ooms = rows_integer(rows);
    for (size_t at = 0; at < DEATH_NUMBER_COUNT; at++) {
        death.numbers[at] = rows_integer(rows);
    }
    for (size_t at = 0; at < DEATH_TEXT_COUNT; at++) {
        death.texts[at] = rows_text(rows);
    }
    totals_add_deaths(totals, &death);
}

static char *ask_cohorts(const struct scope *scope)
{
    return must_format("SELECT cohort, min(first_us), any(name), any(`release`), any(device_class)"
                       " FROM %s GROUP BY cohort",
                       scope->cohorts);
}

static void read_cohorts(struct rows *rows, struct totals *totals)
{
    int64_t id = rows_integer(rows);
    int64_t first_us = rows_integer(rows);
    char *texts[3];
    for (size_t at = 0; at < COUNT_OF(texts); at++) {
        texts[at] = rows_text(rows);
    }
    totals_name_cohort(totals, id, first_us, texts);
}

static bool send_query(struct shard *shard, const void *sql)
{
    bytes_print(&shard->request, "%s FORMAT RowBinary", (const char *)sql);
    return shard_send(shard, false);
}

bool clickhouse_add_up(struct store *store, const struct filter *filter, struct totals *totals,
                       struct fleet_error *error)
{
    /* The cohorts come last, so that they cover whatever was shipped meanwhile. */
    static const struct {
        char *(*ask)(const struct scope *scope);
        void (*read_row)(struct rows *rows, struct totals *totals);
    } QUERIES[] = {
        {ask_loads, read_loads}, {ask_failures, read_failures}, {ask_bins, read_bins},
        {ask_runs, read_runs},   {ask_deaths, read_deaths},     {ask_cohorts, read_cohorts},
    };
    struct clickhouse *cluster = (struct clickhouse *)store;
    struct scope scope = scope_of(cluster->database, filter);
    bool answered = true;
    for (size_t query = 0; answered && query < COUNT_OF(QUERIES); query++) {
        char *sql = QUERIES[query].ask(&scope);
        answered = shards_each(cluster, send_query, sql, error);
        free(sql);
        for (size_t at = 0; answered && at < cluster->shard_count; at++) {
            struct rows rows = rows_of(&cluster->shards[at]);
            while (rows.at < rows.end) {
                QUERIES[query].read_row(&rows, totals);
            }
            answered = !rows.is_short || shard_fail_strangely(&cluster->shards[at], error);
        }
    }
    free(scope.events);
    free(scope.cohorts);
    free(scope.within);
    free(scope.until);
    return answered;
}
