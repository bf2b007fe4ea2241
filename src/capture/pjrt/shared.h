/* What the hooks for PJRT plugins share with those for the CPU client that is built into JAX. */
#ifndef MEMTALLY_CAPTURE_PJRT_SHARED_H
#define MEMTALLY_CAPTURE_PJRT_SHARED_H

#include "capture/capture.h"
#include "memtally.h"

/* ---- functions.c ---- */

/* A compiled function. All compiles of one name share one, which is never released. */
struct xla_function {
    uint64_t key;
    memtally_model *model;
    char name[128];
};

/* Set when JAX's hooks open the spans, so that a plugin under JAX does not open them again. */
extern bool xla_framework_opens_spans;

/* Takes the name of an XLA module. NULL when out of memory. Call it without the record's lock. */
const struct xla_function *xla_function_named(const char *name, size_t length);
/* The function's name as a node, or 0 for NULL. */
format_ref xla_store_function(struct record *record, const struct xla_function *function);
/* Each returns a span's key, or 0 or an error if there is none. */
int64_t xla_compile_begin(const struct xla_function *function);
int64_t xla_execute_begin(const struct xla_function *function);

/* ---- types.c ---- */

struct xla_element {
    const char *dtype;
    unsigned bits;
};

/* XLA's C++ and PJRT's C API number the element types differently. Unknown ones have no dtype. */
const struct xla_element *xla_element_of_primitive(int number);
const struct xla_element *xla_element_of_pjrt(int number);

struct xla_shape {
    const struct xla_element *element;
    const int64_t *dimensions;
    size_t rank;
};

format_ref xla_store_shape(struct record *record, const struct xla_shape *shape);
/* The size with no padding. */
uint64_t xla_shape_bytes(const struct xla_shape *shape);
/* CPU devices allocate late, and a request that is bound to fail must not count as a peak. */
bool xla_fits_in_memory(uint64_t bytes);

/* A platform's array ledgers by device number; 0 before a device's first use. */
struct xla_ledgers {
    _Atomic uint8_t plus_one[FORMAT_MAX_LEDGERS];
    _Atomic int count;
};

/* Returns -1, with a gap noted, if there is no room for it. */
int xla_ledger(struct xla_ledgers *ledgers, const char *platform, int number);

/* ---- claims.c: rows that last until the last handle to their memory goes ---- */

bool claims_start(void);

/* The rest need the record's lock. */

/* `row.address` is 0 if it is not known. Memory that another hook counts is left to that hook. */
void claims_add(struct record *record, const void *handle, struct record_buffer row);
void claims_locate(struct record *record, const void *handle, uintptr_t address);
bool claims_has(const void *handle);
void claims_drop(struct record *record, const void *handle);

/* A loan is memory that has a row of its own and may come back in handles, which add nothing. */
void claims_lend(struct record *record, uintptr_t start, uintptr_t end);
bool claims_is_lent(uintptr_t address);
bool claims_cover_loan(uintptr_t address);
void claims_end_loan(uintptr_t address);

#endif
