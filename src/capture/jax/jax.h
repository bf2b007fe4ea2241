/*
 * The CPU client that is built into jaxlib. Other devices are plugins: see capture/pjrt.
 *
 * A buffer is what JAX's arrays share, one for each device. It holds a raw buffer, which holds a
 * future of some memory, which a worker thread may allocate long after the call has returned. A
 * row lasts from a buffer's creation to its deletion, so the figures do not depend on how far the
 * workers have got. Until its memory exists, the row's key is made from the future.
 *
 * A dispatch is the call that starts an execution; a run is that execution's work on one device.
 * Hooks are written for the x86-64 C++ calling convention, with its hidden first argument.
 */
#ifndef MEMTALLY_CAPTURE_JAX_H
#define MEMTALLY_CAPTURE_JAX_H

#include "capture/jax/classes.h"
#include "capture/pjrt/shared.h"

/* A slot's writer_state. PyTorch, which shares the ledger of `cpu`, uses the low bits. */
enum { JAX_ROW_OF_BUFFER = 0x40, JAX_ROW_OF_RUN = 0x80 };

struct jax_dispatch {
    const struct xla_function *function;
    /* 0 once a run has taken it over. */
    int64_t span;
    bool has_new_output;
    bool has_failed;
    uint64_t failures_before;
};

extern _Thread_local struct jax_dispatch *jax_dispatch;
/* Set while the buffers that were there before start() are counted. They have no site. */
extern _Thread_local bool jax_is_adopting;

void jax_note_gap(const char *loss);

/* ---- layout.c ---- */

/* A buffer's parts. False if it has been deleted or donated, or is not the CPU client's. */
bool jax_parts_of(const struct jax_object *buffer, struct jax_object **raw,
                  struct jax_future **future);

/* ---- buffers.c ---- */

void jax_watch_buffers(void);

/* ---- memory.c ---- */

void jax_watch_memory(void);
/* The ledger of a CPU device, or -1. */
int jax_ledger(int device_number);

/* The rest of this section needs the record's lock. */

/* Whether memory is XLA's own, as opposed to someone else's that it wraps. */
bool jax_owns(const struct jax_object *memory);
/* Starts a buffer's row, or takes over the row that its memory has. Sets `row->address`. */
void jax_claim_memory(struct record *record, struct jax_future *future, struct record_buffer *row);
void jax_release_memory(struct record *record, struct jax_future *future);
void jax_lend_memory(struct record *record, const struct jax_future *future);
bool jax_has_one_device(void);
/* The row with this key on any CPU device, or NULL. */
struct format_slot *jax_find_row(const struct record *record, uint64_t key);

/* ---- runs.c ---- */

bool jax_watch_runs(const struct object *library);
void jax_runs_begin_dispatch(struct jax_dispatch *dispatch);
void jax_runs_end_dispatch(struct jax_dispatch *dispatch);
void jax_runs_note_allocation(size_t bytes, bool succeeded);
/* Whether this thread is in a run that has not yet learned which device it is for. */
bool jax_run_needs_device(void);

/* The rest of this section needs the record's lock. */

/* This thread is the first to use some memory. If that is an output, its run is this thread's. */
void jax_run_takes_span(struct record *record, uint64_t pending_key);
/* This thread has met memory that a buffer holds. */
void jax_run_meets_buffer(struct record *record, const struct format_slot *slot, bool is_new);
/* This thread has met new memory that no buffer holds, or none yet. */
void jax_run_meets_memory(struct record *record, uint64_t address, uint64_t bytes);
/* This thread's dispatch has an output that is not a donated input, with the row's key. */
void jax_runs_note_output(struct record *record, uint64_t key, format_ref site);
bool jax_runs_are_queued(void);

/* ---- calls.c ---- */

void jax_watch_dispatches(void);
void jax_fail_for_memory(int64_t span);
/* With the GIL held. */
bool jax_watch_compiles(void);

#endif
