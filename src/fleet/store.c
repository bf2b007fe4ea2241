/* Chooses a store by its address. No message quotes an address that may hold a password. */
#include "fleet/store.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "runs/runs.h"
#include "support/memory.h"

const char *store_setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int64_t store_new_identity(void)
{
    uint64_t random = os_monotonic_ns();
    return (int64_t)(getentropy(&random, sizeof random) == 0 ? random : hash_number(0, random));
}

char *store_local_path(const char *name, bool writing, struct fleet_error *error)
{
    char root[OS_PATH_BYTES];
    if (runs_root(NULL, root) != 0) {
        fleet_fail(error, "cannot tell where runs are kept; set MEMTALLY_DIR");
        return NULL;
    }
    char *path = must_format("%s/%s", root, name);
    for (char *slash = path; writing && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

static const char *after(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static struct store *open_remote(const char *address, struct fleet_error *error)
{
    static const struct {
        const char *prefix;
        const char *scheme;
    } CLICKHOUSE[] = {
        {"clickhouse://", "http"}, {"clickhouse+http://", "http"}, {"clickhouse+https://", "https"},
        {"http://", "http"},       {"https://", "https"},
    };
    if (strchr(address, '@')) {
        fleet_fail(error, "an address must not hold credentials, where other users can see them; "
                          "set MEMTALLY_CLICKHOUSE_USER and MEMTALLY_CLICKHOUSE_PASSWORD, or "
                          "OTEL_EXPORTER_OTLP_HEADERS");
        return NULL;
    }
    if (after(address, "otlp+http://") || after(address, "otlp+https://")) {
        return otlp_store_open(after(address, "otlp+"), error);
    }
    if (fnmatch("http*://*/v1/logs", address, 0) == 0) {
        return otlp_store_open(address, error);
    }
    for (size_t at = 0; at < COUNT_OF(CLICKHOUSE); at++) {
        const char *rest = after(address, CLICKHOUSE[at].prefix);
        if (rest) {
            return clickhouse_store_open(CLICKHOUSE[at].scheme, rest, error);
        }
    }
    fleet_fail(error, "an address is a file's path, or starts with sqlite:, clickhouse://, "
                      "clickhouse+https://, otlp+http:// or otlp+https://");
    return NULL;
}

struct store *store_open(const char *address, struct fleet_error *error)
{
    if (!address) {
        char *path = store_local_path("fleet.db", false, error);
        struct store *store = path ? sqlite_store_open(path) : NULL;
        free(path);
        return store;
    }
    if (strcmp(address, "otlp") == 0) {
        return otlp_store_open(NULL, error);
    }
    const char *path = after(address, "sqlite://");
    path = path ? path : after(address, "sqlite:");
    /* "host:8123" must not quietly become a file. */
    if (!path && address[strcspn(address, ":/")] != ':') {
        path = address;
    }
    return path && *path ? sqlite_store_open(path) : open_remote(address, error);
}
