/* What the SQLite store and the shipper's own notes share. */
#ifndef MEMTALLY_FLEET_DATABASE_H
#define MEMTALLY_FLEET_DATABASE_H

#include <sqlite3.h>

#include "fleet/store.h"

struct database_format {
    const char *what;
    int application_id;
    int version;
    /* Statements that make the tables. NULL opens an existing database only. */
    const char *creation;
};

/* A new file is private to its owner. Returns NULL on failure. */
sqlite3 *database_open(const char *path, const struct database_format *format,
                       struct fleet_error *error);
/* Sets the database's latest error, ends any transaction, and returns false. */
bool database_fail(sqlite3 *database, struct fleet_error *error);
bool database_execute(sqlite3 *database, const char *sql, struct fleet_error *error);
/* Runs a statement that gives no rows, and resets it. */
bool database_run(sqlite3_stmt *statement);
/* The first column of the first row, or 0. */
int64_t database_number(sqlite3 *database, const char *sql);

/* ---- sqlite_query.c ---- */

bool sqlite_add_up(sqlite3 *database, const struct filter *filter, struct totals *totals,
                   struct fleet_error *error);

#endif
