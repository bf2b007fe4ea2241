/*
 * Adds up a SQLite store in one pass, in an aggregate function: GROUP BY would sort every row.
 * clickhouse_query.c says the same in SQL, and a test holds the two to the same answers.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/database.h"
#include "support/memory.h"

/* The function's arguments are the first columns, so COLUMN_OF_ gives their places. */
enum { ARGUMENT_COUNT = COLUMN_OF_oom + 1 };

struct chosen_load {
    int64_t id;
    int64_t cohort;
    int64_t weight;
    int64_t executions;
    int64_t earlier_executions;
    bool is_in_period;
    /* Its final count has been added, and says all. */
    bool is_counted;
};

struct failed_load {
    int64_t id;
    int64_t cohort;
    double ooms[UNIT_RUN];
    double failures[UNIT_RUN];
};

struct scan {
    const struct filter *filter;
    struct totals *totals;
    struct table chosen;
    struct table failed;
    /* Row numbers. */
    int64_t *deaths;
    size_t death_count;
};

#define ARGUMENT(name) sqlite3_value_int64(arguments[COLUMN_OF_##name])

static void raise_to(int64_t *number, int64_t other)
{
    *number = other > *number ? other : *number;
}

static void add_chosen(struct totals *totals, int64_t cohort, double weight, double executions)
{
    struct tally *tallies = totals_cohort(totals, cohort)->tallies;
    for (enum unit unit = 0; unit < UNIT_RUN; unit++) {
        double size = unit == UNIT_EXECUTION ? executions : 1;
        sum_add(&tallies[unit].total,
                (struct sum){weight * size, weight * (weight - 1) * size * size});
    }
}

static void count_executions(struct scan *scan, sqlite3_value **arguments, bool is_in_period)
{
    struct chosen_load *load = table_item(&scan->chosen, ARGUMENT(load_id), sizeof *load);
    if (ARGUMENT(lane) == LANE_UNLOAD && !scan->filter->since_us) {
        add_chosen(scan->totals, ARGUMENT(cohort), (double)ARGUMENT(load_weight),
                   (double)ARGUMENT(executions));
        load->is_counted = true;
    }
    raise_to(&load->cohort, ARGUMENT(cohort));
    raise_to(&load->weight, ARGUMENT(load_weight));
    raise_to(&load->executions, ARGUMENT(executions));
    raise_to(&load->earlier_executions, is_in_period ? 0 : ARGUMENT(executions));
    load->is_in_period |= is_in_period;
}

static void count_failure(struct scan *scan, sqlite3_value **arguments, double spans)
{
    struct failed_load *load = table_item(&scan->failed, ARGUMENT(load_id), sizeof *load);
    raise_to(&load->cohort, ARGUMENT(cohort));
    /* A failure weighs more than 1 only where the app logs just those that it samples. */
    double loads = ARGUMENT(weight) > 1 ? fmax(1, (double)ARGUMENT(load_weight)) : 1;
    double *counts[] = {load->failures, load->ooms};
    for (int at = 0; at <= (ARGUMENT(oom) != 0); at++) {
        counts[at][UNIT_LOAD] = fmax(counts[at][UNIT_LOAD], loads);
        if (ARGUMENT(step) == MEMTALLY_EVENT_COMPILE) {
            counts[at][UNIT_COMPILE] = fmax(counts[at][UNIT_COMPILE], loads);
        } else {
            counts[at][UNIT_EXECUTION] += spans;
        }
    }
}

static void count_event(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count;
    struct scan *scan = sqlite3_user_data(context);
    int64_t lane = ARGUMENT(lane);
    bool is_in_period = ARGUMENT(time_us) >= scan->filter->since_us;
    if (ARGUMENT(load_weight) > 0) {
        count_executions(scan, arguments, is_in_period);
    }
    if (!is_in_period) {
        return;
    }
    double spans = (double)ARGUMENT(weight) * (double)ARGUMENT(count);
    if (lane == LANE_END || lane == LANE_LOSS) {
        double lost_events = sqlite3_value_double(arguments[ARGUMENT_COUNT + 1]);
        double lost_records = sqlite3_value_double(arguments[ARGUMENT_COUNT + 2]);
        scan->totals->lost_events += lost_events;
        scan->totals->lost_records += lost_records;
        scan->totals->pruned_runs += lane == LANE_LOSS && lost_events + lost_records == 0;
    }
    scan->totals->events += lane != LANE_LOSS;
    if (lane <= LANE_UNLOAD) {
        totals_add_bin(scan->totals, ARGUMENT(cohort) | ARGUMENT(peak_bin), spans);
        totals_add_bin(scan->totals, ARGUMENT(cohort) | ARGUMENT(remaining_bin), spans);
    }
    if (ARGUMENT(failed) && ARGUMENT(step)) {
        count_failure(scan, arguments, spans);
    }
    if (lane == LANE_END) {
        double runs = !sqlite3_value_int64(arguments[ARGUMENT_COUNT]);
        double ooms = runs * (double)ARGUMENT(oom);
        double failures = runs * (double)ARGUMENT(failed);
        tally_add(&totals_cohort(scan->totals, ARGUMENT(cohort))->tallies[UNIT_RUN],
                  &(struct tally){{runs, 0}, {ooms, ooms}, {failures, failures}});
        if (ARGUMENT(failed)) {
            *APPEND(scan->deaths, scan->death_count) =
                sqlite3_value_int64(arguments[ARGUMENT_COUNT + 3]);
        }
    }
}

static void give_nothing(sqlite3_context *context)
{
    sqlite3_result_null(context);
}

static void add_loads(struct scan *scan)
{
    for (size_t at = 0; at < scan->chosen.count; at++) {
        const struct chosen_load *load = (struct chosen_load *)scan->chosen.items + at;
        if (load->is_in_period && !load->is_counted) {
            add_chosen(scan->totals, load->cohort, (double)load->weight,
                       (double)(load->executions - load->earlier_executions));
        }
    }
    for (size_t at = 0; at < scan->failed.count; at++) {
        const struct failed_load *load = (struct failed_load *)scan->failed.items + at;
        struct tally *tallies = totals_cohort(scan->totals, load->cohort)->tallies;
        for (enum unit unit = 0; unit < UNIT_RUN; unit++) {
            double ooms = load->ooms[unit];
            double failures = load->failures[unit];
            sum_add(&tallies[unit].ooms, (struct sum){ooms, ooms * ooms});
            sum_add(&tallies[unit].failures, (struct sum){failures, failures * failures});
        }
    }
}

static void write_choice(struct bytes *sql, const char *column, const struct filter_list *list)
{
    for (size_t at = 0; at < list->count; at++) {
        bytes_print(sql, at ? ", ?" : " AND ifnull(%s, '') IN (?", column);
    }
    bytes_print(sql, "%s", list->count ? ")" : "");
}

static bool scan_events(sqlite3 *database, struct scan *scan)
{
    const struct filter *filter = scan->filter;
    struct bytes sql = {0};
    for (size_t at = 0; at < ARGUMENT_COUNT; at++) {
        bytes_print(&sql, "%s%s", at ? ", " : "SELECT count_event(", event_columns[at].name);
    }
    /* Only an ending or a loss pays for reading the columns at the far end of its row. */
    static const char *const OF_ENDINGS[] = {"worker", "lost_events", "lost_records", "rowid"};
    for (size_t at = 0; at < COUNT_OF(OF_ENDINGS); at++) {
        bytes_print(&sql, ", CASE WHEN lane BETWEEN %d AND %d THEN %s END", LANE_END, LANE_LOSS,
                    OF_ENDINGS[at]);
    }
    bytes_print(&sql, ") FROM events WHERE time_us <= ? AND (1");
    write_choice(&sql, "name", &filter->models);
    write_choice(&sql, "release", &filter->releases);
    write_choice(&sql, "device_class", &filter->device_classes);
    for (size_t at = 0; at < filter->tags.count; at++) {
        bytes_print(&sql, " AND instr(',' || tags || ',', ',' || ? || ',')");
    }
    bytes_print(&sql, " OR lane = %d)", LANE_LOSS);
    sqlite3_create_function(database, "count_event", -1, SQLITE_UTF8 | SQLITE_DIRECTONLY, scan,
                            NULL, count_event, give_nothing);
    sqlite3_stmt *query;
    sqlite3_prepare_v2(database, sql.data, -1, &query, NULL);
    free(sql.data);
    if (!query) {
        return false;
    }
    int parameter = 1;
    sqlite3_bind_int64(query, parameter, filter->until_us - (filter->until_us != INT64_MAX));
    const struct filter_list *lists[] = {&filter->models, &filter->releases,
                                         &filter->device_classes, &filter->tags};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t at = 0; at < lists[list]->count; at++) {
            sqlite3_bind_text(query, ++parameter, lists[list]->values[at], -1, SQLITE_STATIC);
        }
    }
    sqlite3_step(query);
    return sqlite3_finalize(query) == SQLITE_OK;
}

static char *copy_text(sqlite3_stmt *query, int column)
{
    const char *text = (const char *)sqlite3_column_text(query, column);
    return must(strdup(text ? text : ""));
}

static bool read_deaths(sqlite3 *database, const struct scan *scan)
{
    static const char *const NUMBERS[] = {DEATH_NUMBERS};
    static const char *const TEXTS[] = {DEATH_TEXTS};
    struct bytes sql = {0};
    bytes_print(&sql, "SELECT death, oom");
    for (size_t at = 0; at < DEATH_NUMBER_COUNT; at++) {
        bytes_print(&sql, ", ifnull(%s, -1)", NUMBERS[at]);
    }
    for (size_t at = 0; at < DEATH_TEXT_COUNT; at++) {
        bytes_print(&sql, ", %s", TEXTS[at]);
    }
    bytes_print(&sql, " FROM events WHERE rowid = ?");
    sqlite3_stmt *query;
    bool read = sqlite3_prepare_v2(database, sql.data, -1, &query, NULL) == SQLITE_OK;
    free(sql.data);
    for (size_t row = 0; read && row < scan->death_count; row++) {
        sqlite3_bind_int64(query, 1, scan->deaths[row]);
        if (sqlite3_step(query) == SQLITE_ROW) {
            struct death death = {sqlite3_column_int64(query, 0), 1, sqlite3_column_int(query, 1)};
            for (int at = 0; at < DEATH_NUMBER_COUNT; at++) {
                death.numbers[at] = sqlite3_column_int64(query, 2 + at);
            }
            for (int at = 0; at < DEATH_TEXT_COUNT; at++) {
                death.texts[at] = copy_text(query, 2 + DEATH_NUMBER_COUNT + at);
            }
            totals_add_deaths(scan->totals, &death);
        }
        read = sqlite3_reset(query) == SQLITE_OK;
    }
    return sqlite3_finalize(query) == SQLITE_OK && read;
}

static bool name_cohorts(sqlite3 *database, struct totals *totals)
{
    sqlite3_stmt *query;
    sqlite3_prepare_v2(database,
                       "SELECT cohort, first_us, name, release, device_class FROM cohorts", -1,
                       &query, NULL);
    while (query && sqlite3_step(query) == SQLITE_ROW) {
        totals_name_cohort(
            totals, sqlite3_column_int64(query, 0), sqlite3_column_int64(query, 1),
            (char *[]){copy_text(query, 2), copy_text(query, 3), copy_text(query, 4)});
    }
    return query && sqlite3_finalize(query) == SQLITE_OK;
}

bool sqlite_add_up(sqlite3 *database, const struct filter *filter, struct totals *totals,
                   struct fleet_error *error)
{
    struct scan scan = {filter, totals};
    if (!database_execute(database, "BEGIN", error)) {
        return false;
    }
    bool read = scan_events(database, &scan) && read_deaths(database, &scan) &&
                name_cohorts(database, totals);
    add_loads(&scan);
    table_free(&scan.chosen);
    table_free(&scan.failed);
    free(scan.deaths);
    return read ? database_execute(database, "COMMIT", error) : database_fail(database, error);
}
