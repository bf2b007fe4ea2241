#include "fleet/cursors.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "fleet/database.h"
#include "support/memory.h"

struct cursors {
    sqlite3 *database;
    int64_t store;
    sqlite3_stmt *get;
    sqlite3_stmt *put;
};

static void has_gone(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    (void)count;
    const char *path = (const char *)sqlite3_value_text(arguments[0]);
    sqlite3_result_int(context, !path || (access(path, F_OK) != 0 && errno == ENOENT));
}

struct cursors *cursors_open(int64_t store, struct fleet_error *error)
{
    static const struct database_format FORMAT = {
        "a list of what has been shipped", 0x4D545343, 1,
        "CREATE TABLE cursors (store, path, part, position, count, hash, stamp,"
        " PRIMARY KEY (store, path, part)) WITHOUT ROWID"};
    char *path = store_local_path("ship.db", true, error);
    sqlite3 *database = path ? database_open(path, &FORMAT, error) : NULL;
    free(path);
    if (!database) {
        return NULL;
    }
    struct cursors *cursors = must_allocate(1, sizeof *cursors);
    *cursors = (struct cursors){database, store};
    if (sqlite3_create_function(database, "has_gone", 1, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL,
                                has_gone, NULL, NULL) ||
        sqlite3_prepare_v2(database,
                           "SELECT position, count, hash, stamp FROM cursors"
                           " WHERE store = ? AND path = ? AND part = ?",
                           -1, &cursors->get, NULL) ||
        sqlite3_prepare_v2(database, "REPLACE INTO cursors VALUES (?, ?, ?, ?, ?, ?, ?)", -1,
                           &cursors->put, NULL)) {
        database_fail(database, error);
        cursors_close(cursors);
        return NULL;
    }
    return cursors;
}

static void bind_key(sqlite3_stmt *statement, int64_t store, const char *path, int64_t part)
{
    sqlite3_bind_int64(statement, 1, store);
    sqlite3_bind_text(statement, 2, path, -1, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 3, part);
}

struct cursor cursors_get(struct cursors *cursors, const char *path, int64_t part)
{
    struct cursor cursor = {0};
    if (cursors) {
        sqlite3_stmt *get = cursors->get;
        bind_key(get, cursors->store, path, part);
        if (sqlite3_step(get) == SQLITE_ROW) {
            cursor = (struct cursor){sqlite3_column_int64(get, 0), sqlite3_column_int64(get, 1),
                                     sqlite3_column_int64(get, 2), sqlite3_column_int64(get, 3)};
        }
        sqlite3_reset(get);
    }
    return cursor;
}

void cursors_begin(struct cursors *cursors)
{
    if (cursors) {
        sqlite3_exec(cursors->database, "BEGIN", NULL, NULL, NULL);
    }
}

void cursors_put(struct cursors *cursors, const char *path, int64_t part, struct cursor cursor)
{
    if (cursors) {
        bind_key(cursors->put, cursors->store, path, part);
        sqlite3_bind_int64(cursors->put, 4, cursor.position);
        sqlite3_bind_int64(cursors->put, 5, cursor.count);
        sqlite3_bind_int64(cursors->put, 6, cursor.check);
        sqlite3_bind_int64(cursors->put, 7, cursor.stamp);
        database_run(cursors->put);
    }
}

bool cursors_commit(struct cursors *cursors, struct fleet_error *error)
{
    return !cursors || database_execute(cursors->database, "COMMIT", error);
}

void cursors_tidy(struct cursors *cursors)
{
    if (cursors) {
        sqlite3_exec(cursors->database, "DELETE FROM cursors WHERE has_gone(path)", NULL, NULL,
                     NULL);
    }
}

void cursors_close(struct cursors *cursors)
{
    if (cursors) {
        sqlite3_finalize(cursors->get);
        sqlite3_finalize(cursors->put);
        sqlite3_close(cursors->database);
        free(cursors);
    }
}
