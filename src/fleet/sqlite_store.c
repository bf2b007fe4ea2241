/* The default store. It keeps a rollback journal, since a write-ahead log is unsafe on NFS. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/database.h"
#include "support/memory.h"

enum { APPLICATION_ID = 0x4D544C59, BATCH_ROOM = 40000 };

struct sqlite_store {
    struct store store;
    sqlite3 *database;
    /* Most events lack the columns of an ending. */
    sqlite3_stmt *add_span;
    sqlite3_stmt *add_ending;
    sqlite3_stmt *drop_weaker;
    sqlite3_stmt *add_cohort;
};

static char *creation_sql(void)
{
    struct bytes sql = {0};
    bytes_print(&sql, "CREATE TABLE events (");
    for (const struct column *column = event_columns; column < event_columns + COLUMN_COUNT;
         column++) {
        bytes_print(&sql, "%s %s, ", column->name,
                    column->type == COLUMN_TEXT     ? "TEXT"
                    : column->type == COLUMN_FIGURE ? "INTEGER"
                                                    : "INTEGER DEFAULT 0");
    }
    bytes_print(&sql,
                "UNIQUE (process_id, event_id));"
                "CREATE TABLE cohorts (cohort INTEGER PRIMARY KEY, first_us INTEGER,"
                " name TEXT, release TEXT, device_class TEXT);"
                "CREATE TABLE layout (identity INTEGER); INSERT INTO layout VALUES (%" PRId64 ")",
                store_new_identity());
    return sql.data;
}

static bool prepare(struct sqlite_store *self, const char *sql, sqlite3_stmt **statement)
{
    return sqlite3_prepare_v2(self->database, sql, -1, statement, NULL) == SQLITE_OK;
}

static bool prepare_insert(struct sqlite_store *self, int column_count, sqlite3_stmt **statement)
{
    struct bytes sql = {0};
    for (int at = 0; at < column_count; at++) {
        bytes_print(&sql, "%s%s", at ? "," : "INSERT OR IGNORE INTO events (",
                    event_columns[at].name);
    }
    for (int at = 0; at < column_count; at++) {
        bytes_print(&sql, at ? ",?" : ") VALUES (?");
    }
    bytes_print(&sql, ")");
    bool prepared = prepare(self, sql.data, statement);
    free(sql.data);
    return prepared;
}

static bool connect_to_file(struct store *store, bool writing, struct fleet_error *error)
{
    struct sqlite_store *self = (struct sqlite_store *)store;
    char *creation = writing ? creation_sql() : NULL;
    struct database_format format = {"a fleet database", APPLICATION_ID, FLEET_VERSION, creation};
    self->database = database_open(store->name, &format, error);
    free(creation);
    if (!self->database || !writing) {
        return self->database;
    }
    store->has_answered = true;
    store->identity = database_number(self->database, "SELECT identity FROM layout");
    return database_execute(self->database, "PRAGMA cache_size = -36000", error) &&
           ((prepare_insert(self, COLUMN_OF_worker, &self->add_span) &&
             prepare_insert(self, COLUMN_COUNT, &self->add_ending) &&
             prepare(self,
                     "DELETE FROM events WHERE process_id = ? AND event_id = ? AND authority < ?",
                     &self->drop_weaker) &&
             prepare(self,
                     "INSERT INTO cohorts VALUES (?, ?, ?, ?, ?) ON CONFLICT (cohort) DO UPDATE"
                     " SET first_us = excluded.first_us WHERE excluded.first_us < first_us",
                     &self->add_cohort)) ||
            database_fail(self->database, error));
}

static bool add_event(struct sqlite_store *self, const struct event *event)
{
    if (event->authority) {
        sqlite3_bind_int64(self->drop_weaker, 1, event->process_id);
        sqlite3_bind_int64(self->drop_weaker, 2, event->event_id);
        sqlite3_bind_int64(self->drop_weaker, 3, event->authority);
        if (!database_run(self->drop_weaker)) {
            return false;
        }
    }
    bool is_ending = event->lane == LANE_END || event->lane == LANE_LOSS;
    sqlite3_stmt *insert = is_ending ? self->add_ending : self->add_span;
    for (int at = 0; at < (is_ending ? COLUMN_COUNT : COLUMN_OF_worker); at++) {
        const struct column *column = &event_columns[at];
        if (column->type == COLUMN_TEXT) {
            const char *text = event_text(event, column);
            sqlite3_bind_text(insert, at + 1, *text ? text : NULL, -1, SQLITE_STATIC);
        } else if (column->type == COLUMN_FIGURE && event_number(event, column) < 0) {
            sqlite3_bind_null(insert, at + 1);
        } else {
            sqlite3_bind_int64(insert, at + 1, event_number(event, column));
        }
    }
    return database_run(insert);
}

static bool add_cohort(sqlite3_stmt *insert, const struct batch_cohort *cohort)
{
    sqlite3_bind_int64(insert, 1, cohort->id);
    sqlite3_bind_int64(insert, 2, cohort->first_us);
    sqlite3_bind_text(insert, 3, cohort->example->name, -1, SQLITE_STATIC);
    sqlite3_bind_text(insert, 4, cohort->example->release, -1, SQLITE_STATIC);
    sqlite3_bind_text(insert, 5, cohort->example->device_class, -1, SQLITE_STATIC);
    return database_run(insert);
}

static bool deliver(struct store *store, const struct batch *batch, struct fleet_error *error)
{
    struct sqlite_store *self = (struct sqlite_store *)store;
    if (!database_execute(self->database, "BEGIN IMMEDIATE", error)) {
        return false;
    }
    bool added = true;
    for (size_t at = 0; added && at < batch->cohorts.count; at++) {
        added = add_cohort(self->add_cohort, (struct batch_cohort *)batch->cohorts.items + at);
    }
    for (size_t at = 0; added && at < batch->count; at++) {
        added = add_event(self, &batch->events[at]);
    }
    return added ? database_execute(self->database, "COMMIT", error)
                 : database_fail(self->database, error);
}

static bool add_up(struct store *store, const struct filter *filter, struct totals *totals,
                   struct fleet_error *error)
{
    return sqlite_add_up(((struct sqlite_store *)store)->database, filter, totals, error);
}

static void close_store(struct store *store)
{
    struct sqlite_store *self = (struct sqlite_store *)store;
    sqlite3_finalize(self->add_span);
    sqlite3_finalize(self->add_ending);
    sqlite3_finalize(self->drop_weaker);
    sqlite3_finalize(self->add_cohort);
    sqlite3_close(self->database);
    free(store->name);
    free(self);
}

struct store *sqlite_store_open(const char *path)
{
    struct sqlite_store *self = must_allocate(1, sizeof *self);
    self->store = (struct store){
        .name = must(strdup(path)),
        .batch_room = BATCH_ROOM,
        .connect = connect_to_file,
        .deliver = deliver,
        .add_up = add_up,
        .close = close_store,
    };
    return &self->store;
}
