/* Where events go. Sending an event again is always harmless. */
#ifndef MEMTALLY_FLEET_STORE_H
#define MEMTALLY_FLEET_STORE_H

#include "fleet/batch.h"
#include "fleet/error.h"
#include "fleet/totals.h"

struct store {
    /* For messages. It holds no credentials. */
    char *name;
    size_t batch_room;
    /* Set by `connect`. A store that is wiped gets another, and so is sent everything again. */
    int64_t identity;
    /* A server has replied, so its address is right. */
    bool has_answered;
    /* How many events the server has turned down for good, and the last reason that it gave. */
    int64_t rejected;
    char rejection[256];
    /* Checks the tables, and creates them if `writing`. It may be tried again. */
    bool (*connect)(struct store *store, bool writing, struct fleet_error *error);
    /* Returns true once the whole batch is stored. */
    bool (*deliver)(struct store *store, const struct batch *batch, struct fleet_error *error);
    /* NULL for a store that cannot be asked. */
    bool (*add_up)(struct store *store, const struct filter *filter, struct totals *totals,
                   struct fleet_error *error);
    void (*close)(struct store *store);
};

/* These read an address and the settings for it, and contact nobody. They give NULL on failure. */

/* A NULL address means the SQLite database in the folder of runs. */
struct store *store_open(const char *address, struct fleet_error *error);
struct store *sqlite_store_open(const char *path);
/* `rest` is what follows "://". */
struct store *clickhouse_store_open(const char *scheme, const char *rest,
                                    struct fleet_error *error);
/* `url` is a collector's or its logs', or NULL for the one in the environment. */
struct store *otlp_store_open(const char *url, struct fleet_error *error);

/* The path of a file in the folder of runs, which is made if `writing`. NULL on failure. */
char *store_local_path(const char *name, bool writing, struct fleet_error *error);
/* A variable's value, or NULL if it is unset or empty. */
const char *store_setting(const char *name);
int64_t store_new_identity(void);

#endif
