#include "fleet/shipper.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/os.h"
#include "support/memory.h"

enum { MOST_RECEIPTS = 10000, MOST_COMPLAINTS = 1000, NAP_MICROSECONDS = 20000 };

/* In seconds. A store that has never answered is more likely a wrong address than an outage. */
static const double FIRST_DELAY = 0.25;
static const double LONGEST_DELAY = 30;
static const double SHORT_PATIENCE = 3;
static const double USUAL_PATIENCE = 60;

static double now(void)
{
    return (double)os_monotonic_ns() / 1e9;
}

static double patience(const struct shipper *shipper)
{
    if (shipper->stopping) {
        return SHORT_PATIENCE;
    }
    if (shipper->retry_seconds >= 0) {
        return shipper->retry_seconds;
    }
    return shipper->follows               ? INFINITY
           : shipper->store->has_answered ? USUAL_PATIENCE
                                          : SHORT_PATIENCE;
}

/* The jitter keeps a fleet from coming back all at once. Returns false to give up. */
static bool wait_to_retry(struct shipper *shipper, double began, unsigned failures)
{
    double jitter = 0.5 + (double)(store_new_identity() & 0xFFFF) / 0x20000;
    double delay = jitter * fmin(LONGEST_DELAY, FIRST_DELAY * exp2(failures));
    double left = began + patience(shipper) - now();
    if (left <= shipper->error.wait_seconds) {
        return false;
    }
    if (!failures) {
        progress_erase(&shipper->progress);
        shipper->warn("%s; trying again", shipper->error.text);
    }
    double until = now() + fmax(fmin(delay, left), shipper->error.wait_seconds);
    while (now() < until && (!shipper->stopping || now() < began + SHORT_PATIENCE)) {
        usleep(NAP_MICROSECONDS);
    }
    return now() >= until || shipper->error.wait_seconds <= 0;
}

/* Delivers a batch or, given none, connects. */
static bool persist(struct shipper *shipper, const struct batch *batch)
{
    struct store *store = shipper->store;
    double began = 0;
    for (unsigned failures = 0;; failures++) {
        if (batch ? store->deliver(store, batch, &shipper->error)
                  : store->connect(store, true, &shipper->error)) {
            return true;
        }
        began = failures ? began : now();
        if (!shipper->error.transient || !wait_to_retry(shipper, began, failures)) {
            return false;
        }
    }
}

bool shipper_start(struct shipper *shipper)
{
    struct fleet_error problem;
    char *folder = store_local_path("", true, &problem);
    free(folder);
    if (!persist(shipper, NULL)) {
        return false;
    }
    shipper->cursors = cursors_open(shipper->store->identity, &problem);
    if (!shipper->cursors) {
        shipper->warn("%s, so everything will be sent again next time", problem.text);
    }
    batch_create(&shipper->gathering.batch, shipper->store->batch_room);
    batch_create(&shipper->sending.batch, shipper->store->batch_room);
    return true;
}

static void *send_parcel(void *argument)
{
    struct shipper *shipper = argument;
    const struct batch *batch = &shipper->sending.batch;
    shipper->was_delivered = !batch->count || persist(shipper, batch);
    return NULL;
}

static void empty_parcel(struct parcel *parcel)
{
    for (size_t at = 0; at < parcel->receipt_count; at++) {
        free(parcel->receipts[at].path);
    }
    parcel->receipt_count = 0;
    batch_empty(&parcel->batch);
}

static void save_receipts(struct shipper *shipper)
{
    cursors_begin(shipper->cursors);
    for (size_t at = 0; at < shipper->sending.receipt_count; at++) {
        const struct receipt *receipt = &shipper->sending.receipts[at];
        cursors_put(shipper->cursors, receipt->path, receipt->part, receipt->cursor);
        run_acknowledge(receipt);
    }
    struct fleet_error problem;
    if (!cursors_commit(shipper->cursors, &problem)) {
        shipper->warn("%s, so some events will be sent again", problem.text);
    }
}

static void finish_sending(struct shipper *shipper)
{
    if (shipper->is_sending) {
        pthread_join(shipper->sender, NULL);
        shipper->is_sending = false;
    }
    if (shipper->sending.batch.count || shipper->sending.receipt_count) {
        shipper->failed |= !shipper->was_delivered;
        if (!shipper->failed) {
            shipper->sent_events += (int64_t)shipper->sending.batch.count;
            save_receipts(shipper);
        }
    }
    empty_parcel(&shipper->sending);
}

static void start_sending(struct shipper *shipper)
{
    finish_sending(shipper);
    struct parcel full = shipper->gathering;
    shipper->gathering = shipper->sending;
    shipper->sending = full;
    if (!shipper->failed) {
        shipper->is_sending = pthread_create(&shipper->sender, NULL, send_parcel, shipper) == 0;
        if (!shipper->is_sending) {
            send_parcel(shipper);
        }
    }
}

bool shipper_is_full(const struct shipper *shipper)
{
    return batch_is_full(&shipper->gathering.batch);
}

void shipper_add(struct shipper *shipper, const struct event *event)
{
    if (shipper_is_full(shipper)) {
        start_sending(shipper);
    }
    batch_add(&shipper->gathering.batch, event);
}

void shipper_add_receipt(struct shipper *shipper, struct receipt receipt)
{
    if (shipper->gathering.receipt_count == MOST_RECEIPTS) {
        start_sending(shipper);
    }
    receipt.path = must(strdup(receipt.path));
    *APPEND(shipper->gathering.receipts, shipper->gathering.receipt_count) = receipt;
}

bool shipper_flush(struct shipper *shipper)
{
    start_sending(shipper);
    finish_sending(shipper);
    progress_erase(&shipper->progress);
    return !shipper->failed;
}

void shipper_reject(struct shipper *shipper, const char *format, ...)
{
    if (shipper->bad_inputs++ >= MOST_COMPLAINTS) {
        return;
    }
    char message[2 * OS_PATH_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    progress_erase(&shipper->progress);
    shipper->warn("%s", message);
}

void shipper_stop(struct shipper *shipper)
{
    struct parcel *parcels[] = {&shipper->gathering, &shipper->sending};
    for (size_t at = 0; at < COUNT_OF(parcels); at++) {
        empty_parcel(parcels[at]);
        batch_free(&parcels[at]->batch);
        free(parcels[at]->receipts);
    }
    upload_forget(shipper);
    cursors_close(shipper->cursors);
}
