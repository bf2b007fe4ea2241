/* An OTLP/HTTP exporter of logs, set up by the standard variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/http.h"
#include "fleet/otlp.h"
#include "fleet/store.h"
#include "otlp.pb-c.h"
#include "support/memory.h"

#define LOGS_PATH "/v1/logs"
#define HEADER_NAME_CHARACTERS                                                                     \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

/* At a kilobyte or so each, a batch stays well within what collectors accept. */
enum { BATCH_ROOM = 1000, DEFAULT_TIMEOUT_MILLISECONDS = 10000, LONGEST_REPLY_MIB = 4 };

struct otlp_store {
    struct store store;
    struct http *http;
    bool compresses;
    struct bytes request;
};

/* The variable for logs overrides the general one. */
#define SETTING(name)                                                                              \
    setting("OTEL_EXPORTER_OTLP_LOGS_" name, store_setting("OTEL_EXPORTER_OTLP_" name))

static const char *setting(const char *name, const char *otherwise)
{
    return store_setting(name) ? store_setting(name) : otherwise;
}

static char *logs_url(const char *given)
{
    const char *whole = store_setting("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT");
    if (given ? strstr(given, LOGS_PATH) : whole) {
        return must(strdup(given ? given : whole));
    }
    const char *base =
        given ? given : setting("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:4318");
    int length = (int)strcspn(base, "?#");
    return must_format("%.*s" LOGS_PATH "%s", length - (length && base[length - 1] == '/'), base,
                       base + length);
}

static char *decode_trimmed(const char *start, const char *end)
{
    start += strspn(start, " \t");
    while (end > start && strchr(" \t\r\n", end[-1])) {
        end--;
    }
    return http_unescape(start, end > start ? (size_t)(end - start) : 0);
}

static bool add_headers(struct http *http, const char *list, struct fleet_error *error)
{
    for (int number = 1; list && *(list += strspn(list, ", \t\r\n")); number++) {
        const char *equals = list + strcspn(list, "=,");
        const char *end = list + strcspn(list, ",");
        char *name = decode_trimmed(list, equals);
        char *value = *equals == '=' ? decode_trimmed(equals + 1, end) : NULL;
        bool is_valid = name && value && *name && !name[strspn(name, HEADER_NAME_CHARACTERS)];
        if (is_valid) {
            http_add_header(http, name, value, true);
        }
        free(name);
        free(value);
        if (!is_valid) {
            return fleet_fail(error, "item %d of OTEL_EXPORTER_OTLP_HEADERS is not NAME=VALUE",
                              number);
        }
        list = end;
    }
    return true;
}

static bool configure(struct otlp_store *self, const char *url, struct fleet_error *error)
{
    const char *protocol = SETTING("PROTOCOL");
    const char *compression = SETTING("COMPRESSION");
    const char *timeout = SETTING("TIMEOUT");
    if (protocol && strcasecmp(protocol, "http/protobuf") != 0) {
        return fleet_fail(error,
                          "OTEL_EXPORTER_OTLP_PROTOCOL is %s, but memtally speaks only "
                          "http/protobuf, which collectors take on port 4318",
                          protocol);
    }
    self->compresses = !compression || strcasecmp(compression, "gzip") == 0;
    if (!self->compresses && strcasecmp(compression, "none") != 0) {
        return fleet_fail(error, "OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none");
    }
    if (timeout && (timeout[strspn(timeout, "0123456789")] || strlen(timeout) > 9)) {
        return fleet_fail(error, "OTEL_EXPORTER_OTLP_TIMEOUT must be a number of milliseconds");
    }
    struct http_options options = {
        .ca_file = SETTING("CERTIFICATE"),
        .certificate_file = SETTING("CLIENT_CERTIFICATE"),
        .key_file = SETTING("CLIENT_KEY"),
        .timeout_ms = timeout ? strtol(timeout, NULL, 10) : DEFAULT_TIMEOUT_MILLISECONDS,
        .longest_reply_mib = LONGEST_REPLY_MIB,
    };
    self->http = http_open(url, &options, error);
    if (!self->http) {
        return false;
    }
    http_add_header(self->http, "Content-Type", "application/x-protobuf", false);
    return add_headers(self->http, SETTING("HEADERS"), error);
}

static bool connect_later(struct store *store, bool writing, struct fleet_error *error)
{
    return writing ||
           fleet_fail(error, "%s cannot be asked; use SQLite or ClickHouse", store->name);
}

/* The specification forbids sending such records again. */
static bool note_rejections(struct otlp_store *self, const struct bytes *body,
                            struct fleet_error *error)
{
    Otlp__Response *response = otlp__response__unpack(NULL, body->size, (uint8_t *)body->data);
    /* Some collectors answer in JSON, but none with a web page. */
    if (!response) {
        return body->data[strspn(body->data, " \r\n")] != '<' ||
               fleet_fail(error, "%s answers with a web page", self->store.name);
    }
    if (response->partial_success) {
        self->store.rejected += response->partial_success->rejected_records;
        http_quote(self->http, response->partial_success->message, self->store.rejection,
                   sizeof self->store.rejection);
    }
    otlp__response__free_unpacked(response, NULL);
    return true;
}

static bool deliver(struct store *store, const struct batch *batch, struct fleet_error *error)
{
    struct otlp_store *self = (struct otlp_store *)store;
    otlp_encode(batch, setting("OTEL_SERVICE_NAME", "memtally"), &self->request);
    const struct http_reply *reply = http_post(self->http, &self->request, self->compresses, error);
    if (!reply) {
        return false;
    }
    store->has_answered = true;
    long status = reply->status;
    if (status >= 200 && status < 300) {
        return note_rejections(self, &reply->body, error);
    }
    char quote[400];
    Otlp__Status *reason =
        otlp__status__unpack(NULL, reply->body.size, (uint8_t *)reply->body.data);
    http_quote(self->http, reason ? reason->message : reply->body.data, quote, sizeof quote);
    if (reason) {
        otlp__status__free_unpacked(reason, NULL);
    }
    fleet_fail(error, "%s answered %ld%s%s%s", store->name, status,
               status == 401 || status == 403
                   ? ", refusing the credentials in OTEL_EXPORTER_OTLP_HEADERS"
               : status == 404 ? ", so the path is wrong or it takes no logs"
                               : "",
               *quote ? ": " : "", quote);
    error->transient = status == 429 || (status >= 502 && status <= 504);
    error->wait_seconds = reply->retry_after_seconds;
    return false;
}

static void close_store(struct store *store)
{
    struct otlp_store *self = (struct otlp_store *)store;
    http_close(self->http);
    free(self->request.data);
    free(store->name);
    free(self);
}

struct store *otlp_store_open(const char *given_url, struct fleet_error *error)
{
    char *url = logs_url(given_url);
    struct otlp_store *self = must_allocate(1, sizeof *self);
    self->store = (struct store){
        .batch_room = BATCH_ROOM,
        .identity = (int64_t)hash_text(0, url, strlen(url)),
        .connect = connect_later,
        .deliver = deliver,
        .close = close_store,
    };
    bool configured = configure(self, url, error);
    free(url);
    if (!configured) {
        close_store(&self->store);
        return NULL;
    }
    self->store.name = must_format("the collector at %s", http_origin(self->http));
    return &self->store;
}
