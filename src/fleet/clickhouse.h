/*
 * ClickHouse, from 18.16 on. memtally writes to each shard and asks each itself, so a cluster
 * needs no coordinator. A process's events all go to one shard, where copies meet and merge.
 */
#ifndef MEMTALLY_FLEET_CLICKHOUSE_H
#define MEMTALLY_FLEET_CLICKHOUSE_H

#include "fleet/http.h"
#include "fleet/store.h"

struct shard {
    struct clickhouse *cluster;
    struct http *http;
    /* Its place, as its own `layout` table says. */
    int64_t index;
    struct bytes request;
    /* Of the last request. The body is RowBinary. */
    const struct http_reply *reply;
    struct fleet_error error;
};

struct clickhouse {
    struct store store;
    /* Both are checked to be plain names. The second may be NULL. */
    char *database;
    char *cluster_name;
    struct shard *shards;
    size_t shard_count;
};

/* ---- clickhouse_requests.c ---- */

/* Sends `shard->request` and empties it. On failure, sets `shard->error`. */
bool shard_send(struct shard *shard, bool compress);
/* ClickHouse's number for what went wrong in the last request, or 0. */
long shard_error_code(const struct shard *shard);
/* Runs `work` on all shards at once. */
bool shards_each(struct clickhouse *cluster, bool (*work)(struct shard *, const void *),
                 const void *context, struct fleet_error *error);

void row_add_number(struct bytes *row, int64_t number, size_t width);
void row_add_text(struct bytes *row, const char *text);

/* Reading past the end sets `is_short` and gives zeros. */
struct rows {
    const char *at;
    const char *end;
    bool is_short;
};

struct rows rows_of(const struct shard *shard);
int64_t rows_integer(struct rows *rows);
double rows_real(struct rows *rows);
/* The caller frees it. */
char *rows_text(struct rows *rows);
/* Sets an error for a reply that is not what was asked for, and returns false. */
bool shard_fail_strangely(const struct shard *shard, struct fleet_error *error);

/* ---- clickhouse_tables.c ---- */

bool clickhouse_connect(struct store *store, bool writing, struct fleet_error *error);
bool clickhouse_deliver(struct store *store, const struct batch *batch, struct fleet_error *error);

/* ---- clickhouse_query.c ---- */

bool clickhouse_add_up(struct store *store, const struct filter *filter, struct totals *totals,
                       struct fleet_error *error);

#endif
