/* Requests to shards, and the RowBinary format. */
#include <endian.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/clickhouse.h"
#include "support/memory.h"

#define ERROR_PREFIX "Code: "

long shard_error_code(const struct shard *shard)
{
    const struct http_reply *reply = shard->reply;
    bool has_code = reply && reply->status != 200 &&
                    strncmp(reply->body.data, ERROR_PREFIX, strlen(ERROR_PREFIX)) == 0;
    return has_code ? strtol(reply->body.data + strlen(ERROR_PREFIX), NULL, 10) : 0;
}

bool shard_send(struct shard *shard, bool compress)
{
    enum { READONLY = 164, UNKNOWN_USER = 192, NO_PASSWORD = 194, DENIED = 497, REFUSED = 516 };
    const struct http_reply *reply = shard->reply =
        http_post(shard->http, &shard->request, compress, &shard->error);
    shard->request.size = 0;
    if (!reply || reply->status == 200) {
        return reply;
    }
    char quote[400];
    http_quote(shard->http, reply->body.data, quote, sizeof quote);
    const char *origin = http_origin(shard->http);
    long code = shard_error_code(shard);
    if (reply->status == 401 || (code >= UNKNOWN_USER && code <= NO_PASSWORD) || code == REFUSED) {
        return fleet_fail(&shard->error,
                          "%s refused the user name or password; check MEMTALLY_CLICKHOUSE_USER "
                          "and MEMTALLY_CLICKHOUSE_PASSWORD",
                          origin);
    }
    fleet_fail(&shard->error, "%s answered %ld%s: %s", origin, reply->status,
               code || reply->status >= 500 ? "" : ", so it may not be ClickHouse's HTTP port",
               quote);
    shard->error.transient = code != READONLY && code != DENIED &&
                             (reply->status == 429 || reply->status == 408 || reply->status >= 500);
    shard->error.wait_seconds = reply->retry_after_seconds;
    return false;
}

bool shard_fail_strangely(const struct shard *shard, struct fleet_error *error)
{
    return fleet_fail(error, "%s does not answer as ClickHouse does", http_origin(shard->http));
}

struct task {
    bool (*work)(struct shard *, const void *);
    struct shard *shard;
    const void *context;
    pthread_t thread;
    bool has_thread;
    bool succeeded;
};

static void *perform(void *argument)
{
    struct task *task = argument;
    task->succeeded = task->work(task->shard, task->context);
    return NULL;
}

bool shards_each(struct clickhouse *cluster, bool (*work)(struct shard *, const void *),
                 const void *context, struct fleet_error *error)
{
    struct task *tasks = must_allocate(cluster->shard_count, sizeof *tasks);
    for (size_t at = 0; at < cluster->shard_count; at++) {
        tasks[at] = (struct task){work, &cluster->shards[at], context};
        tasks[at].has_thread = pthread_create(&tasks[at].thread, NULL, perform, &tasks[at]) == 0;
    }
    bool succeeded = true;
    for (size_t at = 0; at < cluster->shard_count; at++) {
        if (tasks[at].has_thread) {
            pthread_join(tasks[at].thread, NULL);
        } else {
            perform(&tasks[at]);
        }
        if (!tasks[at].succeeded && (succeeded || error->transient)) {
            *error = cluster->shards[at].error;
            succeeded = false;
        }
    }
    free(tasks);
    return succeeded;
}

void row_add_number(struct bytes *row, int64_t number, size_t width)
{
    uint64_t little = htole64((uint64_t)number);
    memcpy(bytes_reserve(row, sizeof little), &little, sizeof little);
    row->size += width;
}

void row_add_text(struct bytes *row, const char *text)
{
    size_t length = strlen(text);
    size_t rest = length;
    for (; rest >= 0x80; rest >>= 7) {
        row_add_number(row, (int64_t)(rest | 0x80), 1);
    }
    row_add_number(row, (int64_t)rest, 1);
    bytes_add(row, text, length);
}

struct rows rows_of(const struct shard *shard)
{
    const struct bytes *body = &shard->reply->body;
    return (struct rows){body->data, body->data + body->size};
}

static const char *take(struct rows *rows, uint64_t size)
{
    rows->is_short |= size > (uint64_t)(rows->end - rows->at);
    rows->at = rows->is_short ? rows->end : rows->at + size;
    return rows->is_short ? NULL : rows->at - size;
}

int64_t rows_integer(struct rows *rows)
{
    uint64_t little = 0;
    const char *bytes = take(rows, sizeof little);
    if (bytes) {
        memcpy(&little, bytes, sizeof little);
    }
    return (int64_t)le64toh(little);
}

double rows_real(struct rows *rows)
{
    return (union {
               int64_t bits;
               double real;
           }){rows_integer(rows)}
        .real;
}

char *rows_text(struct rows *rows)
{
    uint64_t length = 0;
    const char *byte;
    for (unsigned shift = 0; shift < 64 && (byte = take(rows, 1)); shift += 7) {
        length |= (uint64_t)(*byte & 0x7F) << shift;
        if (!(*byte & 0x80)) {
            break;
        }
    }
    const char *text = take(rows, length);
    return must(text ? strndup(text, length) : strdup(""));
}
