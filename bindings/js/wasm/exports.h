/*
 * The wasm module's own exports, beside those of memtally.h. They spare JavaScript from knowing any
 * struct's layout, and pass 64-bit figures as doubles. src/library.ts declares them all.
 */
#ifndef MEMTALLY_JS_EXPORTS_H
#define MEMTALLY_JS_EXPORTS_H

#include "memtally.h"
#include "os/wasi/host.h"
#include "process/process.h"

#define EXPORT(name) __attribute__((export_name(name)))

/* Hands over the next of several results. */
HOST_IMPORT("figure") void host_figure(double figure);

/* Readers take an array's address on the host for a real one, so ours lie beyond all memory. */
enum { ID_BITS = 54 };

static inline uint64_t address_of(int ledger, double id)
{
    return (uint64_t)(ledger + 1) << ID_BITS | (uint64_t)id;
}

static inline double id_of(uint64_t address)
{
    return (double)(address & ((UINT64_C(1) << ID_BITS) - 1));
}

/* With one thread, the record needs no lock. */
static inline struct record *the_record(void)
{
    return process_record;
}

/* ---- rows.c ---- */

/* Over one array ledger, or all but "host" if that is negative. */
uint64_t rows_padding_bytes(int ledger);

/* ---- peaks.c ---- */

struct peaks_before {
    uint64_t ledger_bytes;
    uint64_t sum_bytes;
};

struct peaks_before peaks_now(int ledger);
/* Call it after each event that may have raised a peak. */
void peaks_note(int ledger, struct peaks_before before);
/* Takes a dead slot out of the peaks, as if it had never been born. */
void peaks_retract(struct format_slot *slot);

/* ---- copy.c ---- */

/* Whether so much has been added since the last copy that it is time for another. */
bool copy_is_outgrown(uint64_t ledger_bytes, int ledger);

#endif
