/*
 * The start and end of buffers. No virtual call makes one, but JAX asks each new buffer for its
 * device or shape at once, on the calling thread. That first question counts it, and marks it.
 */
#include "capture/jax/jax.h"
#include "capture/site.h"

_Thread_local bool jax_is_adopting;

static struct jax_table counted_buffer;
/* A raw buffer around someone else's memory. */
static struct jax_table borrowing_raw_buffer;

static unsigned state_of(const struct jax_future *future)
{
    return future->kind & JAX_FUTURE_BITS ? 0 : future->state & JAX_FUTURE_BITS;
}

static bool is_borrowed(const struct jax_future *future)
{
    return state_of(future) == JAX_FUTURE_READY && !jax_owns(&future->value);
}

static void count(struct jax_object *buffer)
{
    struct jax_object *raw;
    struct jax_future *future;
    jax_mark(buffer, &counted_buffer);
    if (!jax_parts_of(buffer, &raw, &future) || state_of(future) == JAX_FUTURE_FAILED) {
        return;
    }
    struct jax_span dimensions = JAX_CALL(struct jax_span, buffer, JAX_BUFFER_DIMENSIONS);
    struct xla_shape shape = {
        xla_element_of_primitive(JAX_CALL(int, buffer, JAX_BUFFER_ELEMENT_TYPE)), dimensions.data,
        dimensions.count};
    const struct jax_object *device = JAX_CALL(struct jax_object *, buffer, JAX_BUFFER_DEVICE);
    int ledger = jax_ledger(JAX_CALL(int, device, JAX_DEVICE_NUMBER));
    if (ledger < 0 || (shape.element->dtype && !xla_shape_bytes(&shape))) {
        return;
    }
    struct record_buffer row = {.bytes = xla_shape_bytes(&shape), .ledger = (uint8_t)ledger};
    if (state_of(future) == JAX_FUTURE_READY) {
        row.bytes = JAX_CALL(size_t, &future->value, JAX_MEMORY_BYTES);
    } else if (!xla_fits_in_memory(row.bytes)) {
        /* If it is allocated after all, it gets its size then. */
        row.bytes = 0;
    }
    struct record *record = jax_is_adopting ? capture_lock() : site_lock_for_array(&row);
    if (!record) {
        return;
    }
    row.shape = xla_store_shape(record, &shape);
    row.operation = jax_dispatch ? xla_store_function(record, jax_dispatch->function) : 0;
    if (is_borrowed(future)) {
        row.address = JAX_CALL(uintptr_t, &future->value, JAX_MEMORY_DATA);
        jax_mark(raw, &borrowing_raw_buffer);
        claims_add(record, raw, row);
    } else {
        jax_claim_memory(record, future, &row);
    }
    capture_unlock(record);
}

/* A donated buffer has lost its parts by now: its row has passed to an output, or goes with them.
 */
static void release(const struct jax_object *buffer)
{
    struct jax_object *raw;
    struct jax_future *future;
    struct record *record = jax_parts_of(buffer, &raw, &future) ? capture_lock_if_open() : NULL;
    if (!record) {
        return;
    }
    if (jax_is_marked(raw, &borrowing_raw_buffer)) {
        claims_drop(record, raw);
    } else {
        jax_release_memory(record, future);
    }
    capture_unlock(record);
}

static void dispose_of_borrowing(struct jax_object *raw)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        claims_drop(record, raw);
        capture_unlock(record);
    }
    JAX_REAL(void, JAX_RAW_BUFFER_DISPOSE, void *)(raw);
}

/* If this happens, this version of JAX no longer asks every new buffer a question. */
static void dispose_of_uncounted(struct jax_object *buffer)
{
    struct jax_object *raw;
    struct jax_future *future;
    if (jax_parts_of(buffer, &raw, &future) && state_of(future) == JAX_FUTURE_READY &&
        JAX_CALL(size_t, &future->value, JAX_MEMORY_BYTES)) {
        jax_note_gap("some of its arrays on CPU devices were not counted");
    }
    JAX_REAL(void, JAX_BUFFER_DISPOSE, void *)(buffer);
}

/* Each result fits in the two registers of a span. */
#define QUESTION(name, method)                                                                     \
    static struct jax_span name(struct jax_object *buffer)                                         \
    {                                                                                              \
        count(buffer);                                                                             \
        return JAX_REAL(struct jax_span, method, void *)(buffer);                                  \
    }
#define ENDING(name, method)                                                                       \
    static void name(struct jax_object *buffer)                                                    \
    {                                                                                              \
        release(buffer);                                                                           \
        JAX_REAL(void, method, void *)(buffer);                                                    \
    }

QUESTION(ask_element_type, JAX_BUFFER_ELEMENT_TYPE)
QUESTION(ask_dimensions, JAX_BUFFER_DIMENSIONS)
QUESTION(ask_memory_space, JAX_BUFFER_MEMORY_SPACE)
QUESTION(ask_device, JAX_BUFFER_DEVICE)
ENDING(destroy, JAX_BUFFER_DESTROY)
ENDING(dispose, JAX_BUFFER_DISPOSE)
ENDING(delete_data, JAX_BUFFER_DELETE)

static void *ask_ready_future(void *result, struct jax_object *buffer)
{
    count(buffer);
    return JAX_REAL(void *, JAX_BUFFER_READY_FUTURE, void *, void *)(result, buffer);
}

/* For a NumPy view or DLPack, either of which may come back as another buffer. */
static void *lend(void *result, struct jax_object *buffer)
{
    struct jax_object *raw;
    struct jax_future *future;
    JAX_REAL(void, JAX_BUFFER_LEND, void *, void *)(result, buffer);
    struct record *record = jax_parts_of(buffer, &raw, &future) ? capture_lock_if_open() : NULL;
    if (record) {
        jax_lend_memory(record, future);
        capture_unlock(record);
    }
    return result;
}

void jax_watch_buffers(void)
{
    const size_t *slots = jax_classes.slots;
    jax_copy_table(&borrowing_raw_buffer, JAX_RAW_BUFFER);
    borrowing_raw_buffer.methods[slots[JAX_RAW_BUFFER_DISPOSE]] = dispose_of_borrowing;
    jax_copy_table(&counted_buffer, JAX_BUFFER);
    counted_buffer.methods[slots[JAX_BUFFER_DESTROY]] = destroy;
    counted_buffer.methods[slots[JAX_BUFFER_DISPOSE]] = dispose;
    counted_buffer.methods[slots[JAX_BUFFER_DELETE]] = delete_data;
    counted_buffer.methods[slots[JAX_BUFFER_LEND]] = lend;

    jax_hook(JAX_BUFFER_ELEMENT_TYPE, ask_element_type);
    jax_hook(JAX_BUFFER_DIMENSIONS, ask_dimensions);
    jax_hook(JAX_BUFFER_MEMORY_SPACE, ask_memory_space);
    jax_hook(JAX_BUFFER_DEVICE, ask_device);
    jax_hook(JAX_BUFFER_READY_FUTURE, ask_ready_future);
    jax_hook(JAX_BUFFER_DISPOSE, dispose_of_uncounted);
}
