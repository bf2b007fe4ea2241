/* A libFuzzer target: any bytes as an upload, through OTLP's encoder, SQLite and the summary. */
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fleet/otlp.h"
#include "fleet/shipper.h"
#include "fleet/summary.h"
#include "support/memory.h"

static struct shipper shipper;
static struct store *database_store;
static sqlite3 *database;
static FILE *out;

static void require(bool holds)
{
    if (!holds) {
        abort();
    }
}

static int ignore(const char *format, ...)
{
    (void)format;
    return 0;
}

static bool connect_database(struct store *store, bool writing, struct fleet_error *error)
{
    (void)store;
    return database_store->connect(database_store, writing, error);
}

static bool deliver_both(struct store *store, const struct batch *batch, struct fleet_error *error)
{
    (void)store;
    struct bytes request = {0};
    otlp_encode(batch, "fuzz", &request);
    free(request.data);
    return database_store->deliver(database_store, batch, error);
}

/* The databases go in MEMTALLY_DIR, which is best a scratch folder in memory. */
static void start(void)
{
    static struct store both = {
        .batch_room = 8, .connect = connect_database, .deliver = deliver_both};
    require(getenv("MEMTALLY_DIR"));
    database_store = must(store_open(NULL, &shipper.error));
    shipper.store = &both;
    shipper.warn = ignore;
    require(shipper_start(&shipper));
    require(sqlite3_open(database_store->name, &database) == SQLITE_OK);
    require(dup2(memfd_create("upload", 0), STDIN_FILENO) == STDIN_FILENO);
    out = must(fopen("/dev/null", "w"));
}

static void summarise(void)
{
    struct filter filter = {.until_us = INT64_MAX};
    struct totals totals = {0};
    require(database_store->add_up(database_store, &filter, &totals, &shipper.error));
    json_t *summary = summary_of(&totals, &filter, 0);
    summary_write_text(out, summary, 0);
    require(json_dumpf(summary, out, 0) == 0);
    json_decref(summary);
    totals_free(&totals);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!out) {
        start();
    }
    require(ftruncate(STDIN_FILENO, 0) == 0 &&
            pwrite(STDIN_FILENO, data, size, 0) == (ssize_t)size);
    lseek(STDIN_FILENO, 0, SEEK_SET);
    shipper.sent_events = shipper.bad_inputs = 0;
    upload_ship(&shipper, NULL, "upload");
    require(shipper_flush(&shipper));
    if (shipper.sent_events) {
        summarise();
        require(
            !sqlite3_exec(database, "DELETE FROM events; DELETE FROM cohorts", NULL, NULL, NULL));
    }
    return 0;
}
