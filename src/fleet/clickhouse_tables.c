/* Making the tables, and adding to them. */
#include <inttypes.h>
#include <stdlib.h>

#include "fleet/clickhouse.h"
#include "support/memory.h"

enum { UNKNOWN_TABLE = 60, UNKNOWN_DATABASE = 81, NO_PLACE = -1 };

static const struct {
    const char *name;
    size_t width;
} TYPES[] = {
    [COLUMN_SMALL_KEY] = {"UInt16", 2}, [COLUMN_KEY] = {"Int64", 8},
    [COLUMN_FLAG] = {"UInt8", 1},       [COLUMN_ID] = {"Int64", 8},
    [COLUMN_NUMBER] = {"Int64", 8},     [COLUMN_FIGURE] = {"Nullable(Int64)", 8},
    [COLUMN_TEXT] = {"String"},
};

/* Partitions follow the month of arrival, since devices' clocks can say anything. */
static bool create_events(struct shard *shard)
{
    bytes_print(&shard->request, "CREATE TABLE IF NOT EXISTS `%s`.events (",
                shard->cluster->database);
    for (size_t at = 0; at < COLUMN_COUNT; at++) {
        bytes_print(&shard->request, "`%s` %s, ", event_columns[at].name,
                    TYPES[event_columns[at].type].name);
    }
    bytes_print(&shard->request, "received Date DEFAULT today())"
                                 " ENGINE = ReplacingMergeTree(authority)"
                                 " PARTITION BY toYYYYMM(received)"
                                 " ORDER BY (lane, process_id, event_id)");
    return shard_send(shard, false);
}

#define RUN(shard, ...) (bytes_print(&(shard)->request, __VA_ARGS__), shard_send(shard, false))

/* The row in `layout` comes last, and says that the rest is there. */
static bool create_tables(struct shard *shard)
{
    const char *database = shard->cluster->database;
    return RUN(shard, "CREATE DATABASE IF NOT EXISTS `%s`", database) && create_events(shard) &&
           RUN(shard,
               "CREATE TABLE IF NOT EXISTS `%s`.cohorts (cohort Int64, first_us Int64,"
               " name String, `release` String, device_class String,"
               " earliness UInt64 DEFAULT toUInt64(%" PRId64 " - first_us))"
               " ENGINE = ReplacingMergeTree(earliness) ORDER BY cohort",
               database, INT64_MAX) &&
           RUN(shard,
               "CREATE TABLE IF NOT EXISTS `%s`.layout (identity Int64, version Int64,"
               " shard Int64, shards Int64) ENGINE = MergeTree ORDER BY identity",
               database) &&
           RUN(shard, "INSERT INTO `%s`.layout VALUES (%" PRId64 ", %d, %" PRId64 ", %zu)",
               database, store_new_identity(), FLEET_VERSION, shard->index,
               shard->cluster->shard_count);
}

static bool read_layout(struct shard *shard, struct fleet_error *error)
{
    struct clickhouse *cluster = shard->cluster;
    shard->index = NO_PLACE;
    if (!RUN(shard,
             "SELECT identity, version, shard, shards FROM `%s`.layout"
             " ORDER BY version DESC, identity LIMIT 1 FORMAT RowBinary",
             cluster->database)) {
        *error = shard->error;
        return shard_error_code(shard) == UNKNOWN_TABLE ||
               shard_error_code(shard) == UNKNOWN_DATABASE;
    }
    struct rows rows = rows_of(shard);
    if (rows.at == rows.end) {
        return true;
    }
    cluster->store.identity ^= rows_integer(&rows);
    int64_t version = rows_integer(&rows);
    shard->index = rows_integer(&rows);
    int64_t shards = rows_integer(&rows);
    if (rows.is_short || rows.at != rows.end || shard->index < 0 || shard->index >= shards) {
        return shard_fail_strangely(shard, error);
    }
    if (version > FLEET_VERSION) {
        return fleet_fail(error, "%s was made by a newer memtally; upgrade this one",
                          cluster->store.name);
    }
    return shards == (int64_t)cluster->shard_count ||
           fleet_fail(error,
                      "the database %s on %s has %" PRId64 " shard%s, but the address lists %zu",
                      cluster->database, http_origin(shard->http), shards, shards == 1 ? "" : "s",
                      cluster->shard_count);
}

static size_t count_at_place(const struct clickhouse *cluster, int64_t index)
{
    size_t count = 0;
    for (size_t at = 0; at < cluster->shard_count; at++) {
        count += cluster->shards[at].index == index;
    }
    return count;
}

static bool read_layouts(struct clickhouse *cluster, struct fleet_error *error)
{
    cluster->store.identity = 0;
    for (size_t at = 0; at < cluster->shard_count; at++) {
        if (!read_layout(&cluster->shards[at], error)) {
            return false;
        }
    }
    for (int64_t index = 0; index < (int64_t)cluster->shard_count; index++) {
        if (count_at_place(cluster, index) > 1) {
            return fleet_fail(error, "two of the servers in the address are the same shard");
        }
    }
    return true;
}

static bool create_view_of_all(struct shard *shard, const void *context)
{
    (void)context;
    const char *database = shard->cluster->database;
    return RUN(shard,
               "CREATE TABLE IF NOT EXISTS `%s`.all_events AS `%s`.events"
               " ENGINE = Distributed('%s', '%s', 'events')",
               database, database, shard->cluster->cluster_name, database);
}

bool clickhouse_connect(struct store *store, bool writing, struct fleet_error *error)
{
    struct clickhouse *cluster = (struct clickhouse *)store;
    if (!read_layouts(cluster, error)) {
        return false;
    }
    store->has_answered = true;
    bool was_whole = !count_at_place(cluster, NO_PLACE);
    for (size_t at = 0; at < cluster->shard_count; at++) {
        struct shard *shard = &cluster->shards[at];
        if (shard->index != NO_PLACE) {
            continue;
        }
        if (!writing) {
            return fleet_fail(error, "%s has no fleet in the database %s; `memtally ship` makes it",
                              http_origin(shard->http), cluster->database);
        }
        int64_t place = 0;
        while (count_at_place(cluster, place)) {
            place++;
        }
        shard->index = place;
        if (!create_tables(shard)) {
            *error = shard->error;
            return false;
        }
    }
    if (!was_whole && !read_layouts(cluster, error)) {
        return false;
    }
    /* Any web server might have said 200 to all that. */
    if (count_at_place(cluster, NO_PLACE)) {
        return shard_fail_strangely(cluster->shards, error);
    }
    return !writing || !cluster->cluster_name ||
           shards_each(cluster, create_view_of_all, NULL, error);
}

static void add_event(struct bytes *row, const struct event *event)
{
    for (const struct column *column = event_columns; column < event_columns + COLUMN_COUNT;
         column++) {
        if (column->type == COLUMN_TEXT) {
            row_add_text(row, event_text(event, column));
            continue;
        }
        int64_t number = event_number(event, column);
        bool is_null = column->type == COLUMN_FIGURE && number < 0;
        if (column->type == COLUMN_FIGURE) {
            row_add_number(row, is_null, 1);
        }
        if (!is_null) {
            row_add_number(row, number, TYPES[column->type].width);
        }
    }
}

/* These go first, so that no event is ever there without its cohort. */
static bool send_cohorts(struct shard *shard, const struct batch *batch)
{
    bytes_print(&shard->request,
                "INSERT INTO `%s`.cohorts (cohort, first_us, name, `release`, device_class)"
                " FORMAT RowBinary\n",
                shard->cluster->database);
    for (size_t at = 0; at < batch->cohorts.count; at++) {
        const struct batch_cohort *cohort = (struct batch_cohort *)batch->cohorts.items + at;
        row_add_number(&shard->request, cohort->id, sizeof cohort->id);
        row_add_number(&shard->request, cohort->first_us, sizeof cohort->first_us);
        row_add_text(&shard->request, cohort->example->name);
        row_add_text(&shard->request, cohort->example->release);
        row_add_text(&shard->request, cohort->example->device_class);
    }
    return shard_send(shard, true);
}

static bool belongs_on(const struct shard *shard, const struct event *event)
{
    return hash_number(0, (uint64_t)event->process_id) % shard->cluster->shard_count ==
           (uint64_t)shard->index;
}

static bool send_share(struct shard *shard, const void *context)
{
    const struct batch *batch = context;
    size_t first = 0;
    while (first < batch->count && !belongs_on(shard, &batch->events[first])) {
        first++;
    }
    if (first == batch->count || !send_cohorts(shard, batch)) {
        return first == batch->count;
    }
    bytes_print(&shard->request, "INSERT INTO `%s`.events ", shard->cluster->database);
    for (size_t at = 0; at < COLUMN_COUNT; at++) {
        bytes_print(&shard->request, "%s`%s`", at ? ", " : "(", event_columns[at].name);
    }
    bytes_print(&shard->request, ") FORMAT RowBinary\n");
    for (size_t at = first; at < batch->count; at++) {
        if (belongs_on(shard, &batch->events[at])) {
            add_event(&shard->request, &batch->events[at]);
        }
    }
    return shard_send(shard, true);
}

bool clickhouse_deliver(struct store *store, const struct batch *batch, struct fleet_error *error)
{
    return shards_each((struct clickhouse *)store, send_share, batch, error);
}
