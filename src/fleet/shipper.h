/* Gathers events into batches, and sends one while the next is gathered. */
#ifndef MEMTALLY_FLEET_SHIPPER_H
#define MEMTALLY_FLEET_SHIPPER_H

#include <pthread.h>
#include <stdatomic.h>

#include "fleet/cursors.h"
#include "fleet/progress.h"
#include "fleet/store.h"

/* What to note once a batch is stored. */
struct receipt {
    char *path;
    int64_t part;
    struct cursor cursor;
    bool finishes_run;
    /* For a live queue: where in its record to say how far it has been shipped. */
    uint64_t shipped_offset;
};

struct parcel {
    struct batch batch;
    struct receipt *receipts;
    size_t receipt_count;
};

/* Set the first group, and leave the rest as zeros. */
struct shipper {
    struct store *store;
    fleet_warn *warn;
    bool follows;
    /* For how long to try again. Negative selects the default. */
    double retry_seconds;

    /* A signal handler may set this, to shorten the patience with a store that is down. */
    atomic_bool stopping;
    int64_t sent_events;
    /* Lines and files that could not be read. */
    int64_t bad_inputs;
    /* Once it has failed, the shipper sends nothing more. */
    bool failed;
    struct fleet_error error;
    struct cursors *cursors;
    struct progress progress;
    struct parser *parser;
    struct parcel gathering;
    struct parcel sending;
    pthread_t sender;
    bool is_sending;
    bool was_delivered;
};

/* ---- shipper.c ---- */

bool shipper_start(struct shipper *shipper);
void shipper_add(struct shipper *shipper, const struct event *event);
/* Whether the next event starts a new batch, so that now is the time for a receipt. */
bool shipper_is_full(const struct shipper *shipper);
/* Saves a cursor once all that has been added is stored. */
void shipper_add_receipt(struct shipper *shipper, struct receipt receipt);
/* Returns true once all that has been added is stored. */
bool shipper_flush(struct shipper *shipper);
/* Tells the user of input that cannot be read, and counts it. */
__attribute__((format(printf, 2, 3))) void shipper_reject(struct shipper *shipper,
                                                          const char *format, ...);
void shipper_stop(struct shipper *shipper);

/* ---- sources.c ---- */

/* Has pruning spare the unshipped runs in these folders. Call it before contacting the store. */
void sources_claim(char *const *paths, size_t count);
/* Ships what is new in files and folders. "-" is the standard input. */
bool sources_ship(struct shipper *shipper, char *const *paths, size_t count);

/* ---- upload.c ---- */

/* `shown` is the path as the user knows it. A NULL `path` is the standard input. */
void upload_ship(struct shipper *shipper, const char *path, const char *shown);
void upload_forget(struct shipper *shipper);

/* ---- run_source.c ---- */

/* `path` is a run's folder, or one record. */
void run_ship(struct shipper *shipper, const char *path);
/* Tells the run, once a store has its events, what it need no longer keep. */
void run_acknowledge(const struct receipt *receipt);
/* Sends one event for each run that was pruned from a folder before it was shipped. */
void run_ship_losses(struct shipper *shipper, const char *root);

/* ---- endings.c ---- */

struct analysis;

/* Ships the deaths among a run's workers, and with `is_over` its own ending too. */
void endings_ship(struct shipper *shipper, const struct analysis *analysis,
                  enum authority authority, bool is_over);

#endif
