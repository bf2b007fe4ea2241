#include "fleet/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "memtally.h"
#include "support/memory.h"

enum { CONNECT_MILLISECONDS = 10000, GZIP_WINDOW = 16 + MAX_WBITS };

#define CURL_FUNCTIONS(X)                                                                          \
    X(easy_cleanup)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_init)                                                                                   \
    X(easy_perform)                                                                                \
    X(easy_setopt)                                                                                 \
    X(easy_strerror)                                                                               \
    X(easy_unescape)                                                                               \
    X(free)                                                                                        \
    X(slist_append)                                                                                \
    X(slist_free_all)                                                                              \
    X(url)                                                                                         \
    X(url_cleanup)                                                                                 \
    X(url_get)                                                                                     \
    X(url_set)

static struct {
#define DECLARE(name) __typeof__ (&curl_##name)(name);
    CURL_FUNCTIONS(DECLARE)
} curl;

struct http {
    CURL *handle;
    char *origin;
    /* Without and with Content-Encoding. */
    struct curl_slist *headers[2];
    char **secrets;
    size_t secret_count;
    struct bytes compressed;
    struct http_reply reply;
    size_t longest_reply_mib;
    char problem[CURL_ERROR_SIZE];
};

static bool load_curl(struct fleet_error *error)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool loaded = library;
#define LOAD(name) loaded = loaded && (*(void **)&curl.name = dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(LOAD)
    return loaded || fleet_fail(error, "this store needs libcurl 7.66 or later: %s", dlerror());
}

static char *origin_of(const char *url)
{
    CURLU *parsed = must(curl.url());
    char *parts[3] = {0};
    bool is_valid = !curl.url_set(parsed, CURLUPART_URL, url, 0) &&
                    !curl.url_get(parsed, CURLUPART_SCHEME, &parts[0], 0) &&
                    !curl.url_get(parsed, CURLUPART_HOST, &parts[1], 0) &&
                    !curl.url_get(parsed, CURLUPART_PORT, &parts[2], CURLU_DEFAULT_PORT) &&
                    (strcmp(parts[0], "http") == 0 || strcmp(parts[0], "https") == 0);
    char *origin = is_valid ? must_format("%s://%s:%s", parts[0], parts[1], parts[2]) : NULL;
    for (size_t at = 0; at < COUNT_OF(parts); at++) {
        curl.free(parts[at]);
    }
    curl.url_cleanup(parsed);
    return origin;
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    struct http *http = context;
    bytes_add(&http->reply.body, data, size * count);
    return http->reply.body.size > http->longest_reply_mib << 20 ? 0 : size * count;
}

/* A server may echo "Bearer TOKEN" as just the token. */
static void add_secret(struct http *http, const char *secret)
{
    const char *space = secret ? strrchr(secret, ' ') : NULL;
    if (secret && *secret) {
        *APPEND(http->secrets, http->secret_count) = must(strdup(secret));
    }
    if (space) {
        add_secret(http, space + 1);
    }
}

struct http *http_open(const char *url, const struct http_options *options,
                       struct fleet_error *error)
{
    if (!load_curl(error)) {
        return NULL;
    }
    char *origin = origin_of(url);
    if (!origin) {
        fleet_fail(error, "the address is not an HTTP or HTTPS one with a valid host and port");
        return NULL;
    }
    struct http *http = must_allocate(1, sizeof *http);
    http->origin = origin;
    http->longest_reply_mib = options->longest_reply_mib;
    CURL *handle = http->handle = must(curl.easy_init());
    curl.easy_setopt(handle, CURLOPT_URL, url);
    curl.easy_setopt(handle, CURLOPT_USERAGENT, "memtally/" MEMTALLY_VERSION);
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_MILLISECONDS);
    curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS, options->timeout_ms);
    curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, http->problem);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, http);
    curl.easy_setopt(handle, CURLOPT_USERNAME, options->user);
    curl.easy_setopt(handle, CURLOPT_PASSWORD, options->password);
    curl.easy_setopt(handle, CURLOPT_SSLCERT, options->certificate_file);
    curl.easy_setopt(handle, CURLOPT_SSLKEY, options->key_file);
    if (options->ca_file) {
        curl.easy_setopt(handle, CURLOPT_CAINFO, options->ca_file);
    }
    add_secret(http, options->password);
    http->headers[true] = must(curl.slist_append(NULL, "Content-Encoding: gzip"));
    http_add_header(http, "Expect", NULL, false);
    return http;
}

const char *http_origin(const struct http *http)
{
    return http->origin;
}

void http_add_header(struct http *http, const char *name, const char *value, bool is_secret)
{
    /* libcurl takes "Name:" to remove a header, and "Name;" for an empty one. */
    char *line = must_format("%s%s%s", name, value && !*value ? ";" : ": ", value ? value : "");
    for (size_t at = 0; at < COUNT_OF(http->headers); at++) {
        http->headers[at] = must(curl.slist_append(http->headers[at], line));
    }
    free(line);
    add_secret(http, is_secret ? value : NULL);
}

static void gzip(const struct bytes *plain, struct bytes *compressed)
{
    z_stream stream = {.next_in = (Bytef *)plain->data, .avail_in = (uInt)plain->size};
    int result =
        deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY);
    must(result == Z_OK ? &stream : NULL);
    compressed->size = 0;
    stream.avail_out = (uInt)deflateBound(&stream, plain->size);
    stream.next_out = (Bytef *)bytes_reserve(compressed, stream.avail_out);
    deflate(&stream, Z_FINISH);
    compressed->size = stream.total_out;
    deflateEnd(&stream);
}

static bool is_lasting(CURLcode code)
{
    return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
           code == CURLE_SSL_CERTPROBLEM || code == CURLE_UNSUPPORTED_PROTOCOL ||
           code == CURLE_WEIRD_SERVER_REPLY || code == CURLE_BAD_FUNCTION_ARGUMENT;
}

const struct http_reply *http_post(struct http *http, const struct bytes *body, bool compress,
                                   struct fleet_error *error)
{
    if (compress) {
        gzip(body, &http->compressed);
        body = &http->compressed;
    }
    http->reply.body.size = 0;
    bytes_add(&http->reply.body, "", 0);
    curl.easy_setopt(http->handle, CURLOPT_HTTPHEADER, http->headers[compress]);
    curl.easy_setopt(http->handle, CURLOPT_POSTFIELDSIZE, (long)body->size);
    curl.easy_setopt(http->handle, CURLOPT_POSTFIELDS, body->data);
    CURLcode code = curl.easy_perform(http->handle);
    if (code == CURLE_WRITE_ERROR) {
        fleet_fail(error, "%s sent a reply of more than %zu MiB", http->origin,
                   http->longest_reply_mib);
        return NULL;
    }
    if (code != CURLE_OK) {
        long system_error = 0;
        curl.easy_getinfo(http->handle, CURLINFO_OS_ERRNO, &system_error);
        fleet_fail(error, "cannot reach %s: %s", http->origin,
                   code == CURLE_COULDNT_CONNECT && system_error ? strerror((int)system_error)
                   : code == CURLE_UNSUPPORTED_PROTOCOL ? "what answers there does not speak HTTP"
                   : *http->problem                     ? http->problem
                                                        : curl.easy_strerror(code));
        error->transient = !is_lasting(code);
        return NULL;
    }
    curl_off_t retry_after = 0;
    curl.easy_getinfo(http->handle, CURLINFO_RETRY_AFTER, &retry_after);
    curl.easy_getinfo(http->handle, CURLINFO_RESPONSE_CODE, &http->reply.status);
    http->reply.retry_after_seconds = (double)retry_after;
    return &http->reply;
}

void http_quote(const struct http *http, const char *text, char *quote, size_t size)
{
    char *line = must(strndup(text, strcspn(text, "\r\n")));
    for (size_t at = 0; at < http->secret_count; at++) {
        size_t length = strlen(http->secrets[at]);
        for (char *found = line; (found = strstr(found, http->secrets[at])); found += length) {
            memset(found, '*', length);
        }
    }
    snprintf(quote, size, "%s", line);
    free(line);
}

char *http_unescape(const char *text, size_t length)
{
    int decoded_length = 0;
    char *decoded =
        must(curl.easy_unescape(NULL, length ? text : "", (int)length, &decoded_length));
    bool is_clean = true;
    for (int at = 0; at < decoded_length; at++) {
        is_clean &= (unsigned char)decoded[at] >= ' ';
    }
    char *copy = is_clean ? must(strdup(decoded)) : NULL;
    curl.free(decoded);
    return copy;
}

void http_close(struct http *http)
{
    if (!http) {
        return;
    }
    curl.easy_cleanup(http->handle);
    curl.slist_free_all(http->headers[false]);
    curl.slist_free_all(http->headers[true]);
    for (size_t at = 0; at < http->secret_count; at++) {
        free(http->secrets[at]);
    }
    free(http->secrets);
    free(http->origin);
    free(http->compressed.data);
    free(http->reply.body.data);
    free(http);
}
