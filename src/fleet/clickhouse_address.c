/* HOST[:PORT][,HOST[:PORT]...][/DATABASE][?cluster=NAME], and the credentials for it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/clickhouse.h"
#include "support/memory.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define CLUSTER_OPTION "?cluster="

enum { BATCH_ROOM = 40000, TIMEOUT_MILLISECONDS = 300000, PASSWORD_BYTES = 4096 };
enum { LONGEST_REPLY_MIB = 1024 };

static bool read_password(char password[PASSWORD_BYTES], struct fleet_error *error)
{
    const char *given = store_setting("MEMTALLY_CLICKHOUSE_PASSWORD");
    const char *path = store_setting("MEMTALLY_CLICKHOUSE_PASSWORD_FILE");
    snprintf(password, PASSWORD_BYTES, "%s", given ? given : "");
    if (given || !path) {
        return true;
    }
    FILE *file = fopen(path, "re");
    if (!file) {
        return fleet_fail(error, "cannot open MEMTALLY_CLICKHOUSE_PASSWORD_FILE: %s",
                          strerror(errno));
    }
    bool has_line = fgets(password, PASSWORD_BYTES, file);
    fclose(file);
    password[strcspn(password, "\r\n")] = '\0';
    return has_line || fleet_fail(error, "MEMTALLY_CLICKHOUSE_PASSWORD_FILE holds no line");
}

/* These two are the only parts of an address that appear in SQL. */
static bool read_names(struct clickhouse *self, const char *path, struct fleet_error *error)
{
    path += *path == '/';
    size_t length = strspn(path, NAME_CHARACTERS);
    self->database = must(length ? strndup(path, length) : strdup("memtally"));
    path += length + (length && path[length] == '/');
    if (strncmp(path, CLUSTER_OPTION, strlen(CLUSTER_OPTION)) == 0) {
        path += strlen(CLUSTER_OPTION);
        self->cluster_name = must(strdup(path));
        path += strspn(path, NAME_CHARACTERS);
    }
    return !*path || fleet_fail(error, "after the servers, an address takes /DATABASE and "
                                       "?cluster=NAME, with only letters, digits, _ and - in "
                                       "the names; credentials go in MEMTALLY_CLICKHOUSE_PASSWORD");
}

static int by_origin(const void *left, const void *right)
{
    return strcmp(http_origin(((const struct shard *)left)->http),
                  http_origin(((const struct shard *)right)->http));
}

static bool add_shards(struct clickhouse *self, const char *scheme, const char *servers,
                       struct fleet_error *error)
{
    char password[PASSWORD_BYTES];
    const char *user = store_setting("MEMTALLY_CLICKHOUSE_USER");
    struct http_options options = {
        .user = user ? user : "default",
        .password = password,
        .ca_file = store_setting("MEMTALLY_CLICKHOUSE_CA_FILE"),
        .timeout_ms = TIMEOUT_MILLISECONDS,
        .longest_reply_mib = LONGEST_REPLY_MIB,
    };
    if (!read_password(password, error)) {
        return false;
    }
    do {
        int length = (int)strcspn(servers, ",/?");
        if (!length) {
            return fleet_fail(error, "the address lacks a server's name");
        }
        bool has_port = servers[length - 1] != ']' && memchr(servers, ':', (size_t)length);
        const char *usual_port = strcmp(scheme, "https") == 0 ? ":8443" : ":8123";
        /* Otherwise a query that fails late would still have the status 200. */
        char *url = must_format("%s://%.*s%s/?wait_end_of_query=1", scheme, length, servers,
                                has_port ? "" : usual_port);
        struct http *http = http_open(url, &options, error);
        free(url);
        if (!http) {
            return false;
        }
        http_add_header(http, "Content-Type", "application/octet-stream", false);
        *APPEND(self->shards, self->shard_count) = (struct shard){self, http};
        servers += length;
    } while (*servers++ == ',');
    qsort(self->shards, self->shard_count, sizeof *self->shards, by_origin);
    for (size_t at = 1; at < self->shard_count; at++) {
        if (by_origin(&self->shards[at - 1], &self->shards[at]) == 0) {
            return fleet_fail(error, "the address has %s twice",
                              http_origin(self->shards[at].http));
        }
    }
    return true;
}

static void close_store(struct store *store)
{
    struct clickhouse *self = (struct clickhouse *)store;
    for (size_t at = 0; at < self->shard_count; at++) {
        http_close(self->shards[at].http);
        free(self->shards[at].request.data);
    }
    free(self->shards);
    free(self->database);
    free(self->cluster_name);
    free(store->name);
    free(self);
}

struct store *clickhouse_store_open(const char *scheme, const char *rest, struct fleet_error *error)
{
    struct clickhouse *self = must_allocate(1, sizeof *self);
    self->store = (struct store){
        .batch_room = BATCH_ROOM,
        .connect = clickhouse_connect,
        .deliver = clickhouse_deliver,
        .add_up = clickhouse_add_up,
        .close = close_store,
    };
    int servers_length = (int)strcspn(rest, "/?");
    if (!read_names(self, rest + servers_length, error) || !add_shards(self, scheme, rest, error)) {
        close_store(&self->store);
        return NULL;
    }
    self->store.name = must_format("ClickHouse at %.*s/%s", servers_length, rest, self->database);
    return &self->store;
}
