/*
 * HTTP through libcurl, which is loaded only when this is first used: with its dozens of
 * dependencies it would slow the start of `memtally run`, and swell the supervisor.
 */
#ifndef MEMTALLY_FLEET_HTTP_H
#define MEMTALLY_FLEET_HTTP_H

#include "fleet/containers.h"
#include "fleet/error.h"

/* Whatever is not needed is NULL. */
struct http_options {
    const char *user;
    const char *password;
    const char *ca_file;
    const char *certificate_file;
    const char *key_file;
    /* 0 for none. */
    long timeout_ms;
    size_t longest_reply_mib;
};

struct http_reply {
    long status;
    struct bytes body;
    double retry_after_seconds;
};

/* One connection, for one thread at a time. It verifies TLS and follows no redirect. */
struct http;

/* Call it before starting threads. Returns NULL on failure. */
struct http *http_open(const char *url, const struct http_options *options,
                       struct fleet_error *error);
/* "scheme://host:port", which holds no secret. */
const char *http_origin(const struct http *http);
/* The value of a secret one is kept out of http_quote. */
void http_add_header(struct http *http, const char *name, const char *value, bool is_secret);
/* Returns the reply, whatever its status, which lasts until the next call. NULL if none came. */
const struct http_reply *http_post(struct http *http, const struct bytes *body, bool compress,
                                   struct fleet_error *error);
/* Copies the first line of what a server said, without any credentials that it has echoed. */
void http_quote(const struct http *http, const char *text, char *quote, size_t size);
/* Decodes %XX. The caller frees the result. Gives NULL if that has a control character. */
char *http_unescape(const char *text, size_t length);
void http_close(struct http *http);

#endif
