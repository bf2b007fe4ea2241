/*
 * Runs: their temp space, and the end of their spans.
 *
 * A thread allocates a run's memory, sets the floating-point rounding mode, lists the addresses,
 * computes, restores the mode, and only then wakes those who wait. So those two calls into libm
 * mark the run's edges, and a program that has waited for a result never sees its temp space.
 * JAX 0.8 wakes them a moment before it restores the mode.
 */
#include <string.h>

#include "capture/jax/jax.h"
#include "capture/python/python.h"
#include "capture/site.h"
#include "observer/observer.h"

enum { MOST_WAITING_SPANS = 64, FIRST_PIECE_CAPACITY = 128, NO_LEDGER = -1 };

/* What a queued run is, and which line asked for it. */
struct origin {
    const struct xla_function *function;
    /* In the record's memo, since a ref does not outlast the reclaiming of nodes. */
    uint64_t site_key;
};

struct run {
    /* How many changes of the rounding mode are open, from the run's own on. */
    unsigned depth;
    bool is_saving_mode;
    bool has_allocated;
    bool has_unplaced_pieces;
    int ledger;
    /* The address of one of its outputs, whose row says what is running and from where; or 0. */
    uint64_t output;
    /* Known if its span was waiting. By then an output may have been dropped or donated. */
    struct origin origin;
};

/* New memory that no buffer held when its run began: temp space, or an output not yet seen. */
struct piece {
    uint64_t address;
    uint64_t bytes;
    /* Its row's first event, or 0 while its device is not known. */
    uint64_t born;
    /* NULL once the run is over. */
    const struct run *run;
};

/* A span whose dispatch has returned before its run ended. */
struct waiting_span {
    int64_t span;
    uint64_t output_key;
    /* NULL until the run begins. */
    const struct run *run;
    struct origin origin;
};

static _Thread_local struct run run;

/* The record's lock guards it. */
static struct {
    struct piece *pieces;
    size_t piece_count;
    size_t piece_capacity;
    struct waiting_span waiting[MOST_WAITING_SPANS];
    size_t waiting_count;
    unsigned open_dispatches;
    const struct xla_function *latest_function;
    /* Failed allocations that no waiting span could be blamed for. */
    uint64_t early_failures;
} *runs;

bool jax_runs_are_queued(void)
{
    return runs->waiting_count;
}

bool jax_run_needs_device(void)
{
    return run.depth && run.ledger == NO_LEDGER;
}

static void place(struct record *record, struct piece *piece)
{
    struct record_buffer row = {.address = piece->address,
                                .bytes = piece->bytes,
                                .site = python_site(record),
                                .ledger = (uint8_t)run.ledger,
                                .role = FORMAT_ROLE_TEMPORARY,
                                .writer_state = JAX_ROW_OF_RUN};
    const struct format_slot *output = run.output ? jax_find_row(record, run.output) : NULL;
    if (run.origin.function) {
        row.site = record_recall(record, run.origin.site_key);
        row.operation = xla_store_function(record, run.origin.function);
    } else if (output) {
        row.site = output->site;
        row.operation = output->operation;
    } else {
        row.flags = row.site ? 0 : FORMAT_SLOT_BORROWED_SITE;
        row.site = row.site ? row.site : python_latest_site(record);
        row.operation = xla_store_function(record, jax_dispatch ? jax_dispatch->function
                                                                : runs->latest_function);
    }
    const struct format_slot *slot =
        jax_find_row(record, piece->address) ? NULL : record_track(record, &row);
    piece->born = slot ? slot->born : FORMAT_NEVER;
}

static void learn_device(struct record *record, int ledger)
{
    run.ledger = ledger;
    for (size_t at = 0; run.has_unplaced_pieces && at < runs->piece_count; at++) {
        if (runs->pieces[at].run == &run && !runs->pieces[at].born) {
            place(record, &runs->pieces[at]);
        }
    }
    run.has_unplaced_pieces = false;
}

static void set_queued(struct record *record, int64_t span, bool is_queued)
{
    struct observer_cell *cell = record->observer ? cell_find_span(record->observer, span) : NULL;
    if (cell) {
        cell->span.is_queued = is_queued;
    }
}

/* The output's buffer may be gone by now, and a copy into it comes before the run's first edge. */
void jax_run_takes_span(struct record *record, uint64_t pending_key)
{
    for (size_t at = 0; at < runs->waiting_count; at++) {
        if (runs->waiting[at].output_key == pending_key) {
            runs->waiting[at].run = &run;
            run.origin = runs->waiting[at].origin;
            set_queued(record, runs->waiting[at].span, false);
        }
    }
}

void jax_run_meets_buffer(struct record *record, const struct format_slot *slot, bool is_new)
{
    if (run.depth) {
        run.output = is_new ? slot->address : run.output;
        learn_device(record, slot->ledger);
    }
}

static bool make_room(struct record *record)
{
    if (runs->piece_count < runs->piece_capacity) {
        return true;
    }
    size_t capacity = runs->piece_capacity ? 2 * runs->piece_capacity : FIRST_PIECE_CAPACITY;
    struct piece *pieces = record_allocate(record, capacity * sizeof *pieces);
    if (pieces && runs->pieces) {
        memcpy(pieces, runs->pieces, runs->piece_count * sizeof *pieces);
        record_release(runs->pieces, runs->piece_capacity * sizeof *pieces);
    }
    if (pieces) {
        runs->pieces = pieces;
        runs->piece_capacity = capacity;
    }
    return pieces;
}

void jax_run_meets_memory(struct record *record, uint64_t address, uint64_t bytes)
{
    if (!run.depth || !bytes || !make_room(record)) {
        return;
    }
    struct piece *piece = &runs->pieces[runs->piece_count++];
    *piece = (struct piece){address, bytes, 0, &run};
    if (run.ledger == NO_LEDGER) {
        run.has_unplaced_pieces = true;
    } else {
        place(record, piece);
    }
}

/* What no buffer has claimed by the end of both run and dispatch was temp space. */
static void end_finished_pieces(struct record *record)
{
    size_t kept = 0;
    for (size_t at = 0; at < runs->piece_count; at++) {
        struct piece piece = runs->pieces[at];
        if (piece.run) {
            runs->pieces[kept++] = piece;
            continue;
        }
        const struct format_slot *slot = jax_find_row(record, piece.address);
        if (slot && slot->born == piece.born && slot->writer_state == JAX_ROW_OF_RUN) {
            record_untrack(record, slot->ledger, slot->address);
        }
    }
    runs->piece_count = kept;
}

static struct origin origin_of(struct record *record, const struct xla_function *function,
                               format_ref site)
{
    struct origin origin = {function, hash_word(function->key, site)};
    if (site && !record_recall(record, origin.site_key)) {
        record_remember(record, origin.site_key, site);
    }
    return origin;
}

void jax_runs_note_output(struct record *record, uint64_t key, format_ref site)
{
    struct jax_dispatch *dispatch = jax_dispatch;
    if (dispatch->has_new_output) {
        return;
    }
    dispatch->has_new_output = true;
    const struct run *running = NULL;
    for (size_t at = 0; !running && at < runs->piece_count; at++) {
        running = runs->pieces[at].address == key ? runs->pieces[at].run : NULL;
    }
    if ((running || key & CAPTURE_NO_ADDRESS) && dispatch->span > 0 &&
        dispatch->failures_before == runs->early_failures &&
        runs->waiting_count < MOST_WAITING_SPANS) {
        runs->waiting[runs->waiting_count++] = (struct waiting_span){
            dispatch->span, key, running, origin_of(record, dispatch->function, site)};
        set_queued(record, dispatch->span, !running);
        dispatch->span = 0;
    }
}

/*
 * Takes this run's span, with the older ones whose runs never began: XLA skips a run whose input
 * has failed. Returns how many.
 */
static size_t take_finished_spans(int64_t *spans)
{
    size_t own_end = runs->waiting_count;
    while (own_end && runs->waiting[own_end - 1].run != &run) {
        own_end--;
    }
    size_t taken = 0;
    for (size_t at = 0; own_end && at < runs->waiting_count; at++) {
        struct waiting_span waiting = runs->waiting[at];
        if (at < own_end && (!waiting.run || waiting.run == &run)) {
            spans[taken++] = waiting.span;
        } else {
            runs->waiting[at - taken] = waiting;
        }
    }
    runs->waiting_count -= taken;
    return taken;
}

static void finish_run(void)
{
    int first_ledger = jax_ledger(0);
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    if (run.has_unplaced_pieces) {
        learn_device(record, first_ledger);
    }
    run.origin.function = NULL;
    for (size_t at = 0; at < runs->piece_count; at++) {
        if (runs->pieces[at].run == &run) {
            runs->pieces[at].run = NULL;
        }
    }
    if (!runs->open_dispatches) {
        end_finished_pieces(record);
    }
    int64_t spans[MOST_WAITING_SPANS];
    size_t count = take_finished_spans(spans);
    capture_unlock(record);
    for (size_t at = 0; at < count; at++) {
        memtally_span_end(spans[at], NULL);
    }
}

void jax_runs_begin_dispatch(struct jax_dispatch *dispatch)
{
    struct record *record = capture_lock();
    if (record) {
        /* So that this is the site that a worker borrows. */
        python_site(record);
        runs->open_dispatches++;
        runs->latest_function = dispatch->function;
        dispatch->failures_before = runs->early_failures;
        capture_unlock(record);
    }
}

void jax_runs_end_dispatch(struct jax_dispatch *dispatch)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        runs->open_dispatches -= runs->open_dispatches > 0;
        dispatch->has_failed = dispatch->failures_before != runs->early_failures;
        end_finished_pieces(record);
        capture_unlock(record);
    }
}

/* A worker allocates for the oldest run that has not begun. Returns its span, or 0. */
static int64_t take_failed_span(void)
{
    for (size_t at = 0; !jax_dispatch && at < runs->waiting_count; at++) {
        struct waiting_span *waiting = &runs->waiting[at];
        if (!waiting->run) {
            int64_t span = waiting->span;
            memmove(waiting, waiting + 1, (--runs->waiting_count - at) * sizeof *waiting);
            return span;
        }
    }
    runs->early_failures++;
    return 0;
}

static RECORD_RARE void note_failure(size_t bytes)
{
    struct record_buffer request = {.bytes = bytes, .ledger = (uint8_t)jax_ledger(0)};
    struct record *record = site_lock_for_array(&request);
    if (!record) {
        return;
    }
    record_mark_failure(record, &request);
    bool is_for_run = jax_dispatch || request.flags & FORMAT_SLOT_BORROWED_SITE;
    int64_t span = is_for_run ? take_failed_span() : 0;
    capture_unlock(record);
    if (span) {
        jax_fail_for_memory(span);
    }
}

void jax_runs_note_allocation(size_t bytes, bool succeeded)
{
    run.has_allocated = true;
    if (!succeeded && bytes) {
        note_failure(bytes);
    }
}

static int (*real_get_mode)(void);
static int get_mode(void)
{
    run.is_saving_mode = true;
    return real_get_mode();
}

/* A pool's thread also sets the mode for its whole life, but before it has allocated anything. */
static int (*real_set_mode)(int mode);
static int set_mode(int mode)
{
    if (!run.is_saving_mode) {
        if (run.depth && --run.depth == 0) {
            finish_run();
        }
    } else if (run.depth) {
        run.depth++;
    } else if (run.has_allocated || jax_dispatch) {
        run.depth = 1;
        run.output = 0;
        run.ledger = jax_has_one_device() ? jax_ledger(0) : NO_LEDGER;
    }
    run.is_saving_mode = false;
    return real_set_mode(mode);
}

bool jax_watch_runs(const struct object *library)
{
    static const struct hook hooks[] = {HOOK("fesetround", set_mode, real_set_mode),
                                        HOOK("fegetround", get_mode, real_get_mode)};
    runs = capture_allocate_state(sizeof *runs);
    return runs && object_patch(library, hooks, CAPTURE_COUNT(hooks)) == 3;
}
