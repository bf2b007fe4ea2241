#include "fleet/database.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/memory.h"

enum { BUSY_MILLISECONDS = 30000 };

bool database_fail(sqlite3 *database, struct fleet_error *error)
{
    int code = sqlite3_errcode(database);
    fleet_fail(error, "%s: %s", sqlite3_db_filename(database, "main"), sqlite3_errmsg(database));
    error->transient = code == SQLITE_BUSY || code == SQLITE_FULL;
    sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

bool database_execute(sqlite3 *database, const char *sql, struct fleet_error *error)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK ||
           database_fail(database, error);
}

bool database_run(sqlite3_stmt *statement)
{
    sqlite3_step(statement);
    return sqlite3_reset(statement) == SQLITE_OK;
}

int64_t database_number(sqlite3 *database, const char *sql)
{
    sqlite3_stmt *statement;
    sqlite3_prepare_v2(database, sql, -1, &statement, NULL);
    int64_t number = sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return number;
}

static bool check_format(sqlite3 *database, const char *path, const struct database_format *format,
                         struct fleet_error *error)
{
    if (!database_execute(database, format->creation ? "BEGIN IMMEDIATE" : "BEGIN", error) ||
        !database_execute(database, "SELECT 1 FROM sqlite_master", error)) {
        return false;
    }
    if (format->creation && !database_number(database, "SELECT count(*) FROM sqlite_master")) {
        char *sql = must_format("%s; PRAGMA application_id = %d; PRAGMA user_version = %d",
                                format->creation, format->application_id, format->version);
        bool created = database_execute(database, sql, error);
        free(sql);
        if (!created) {
            return false;
        }
    }
    if (database_number(database, "PRAGMA application_id") != format->application_id) {
        return fleet_fail(error, "%s is not %s", path, format->what);
    }
    if (database_number(database, "PRAGMA user_version") > format->version) {
        return fleet_fail(error, "%s was made by a newer memtally; upgrade this one", path);
    }
    return database_execute(database, "COMMIT", error);
}

sqlite3 *database_open(const char *path, const struct database_format *format,
                       struct fleet_error *error)
{
    int file = open(path, O_CLOEXEC | (format->creation ? O_RDWR | O_CREAT : O_RDONLY), 0600);
    if (file < 0) {
        fleet_fail(error, "cannot open %s: %s%s", path, strerror(errno),
                   errno == ENOENT && !format->creation ? "; `memtally ship` makes it" : "");
        return NULL;
    }
    close(file);
    /* A reader must be able to roll back what a killed writer left half done. */
    sqlite3 *database;
    if (sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)) {
        fleet_fail(error, "cannot open %s: %s", path, sqlite3_errmsg(database));
    } else if (sqlite3_busy_timeout(database, BUSY_MILLISECONDS) == SQLITE_OK &&
               check_format(database, path, format, error)) {
        return database;
    }
    sqlite3_close(database);
    return NULL;
}
