/* NumPy's data allocator. What gets a row here is kept out of the heap's ledger. */
#include "capture/numpy/numpy.h"
#include "capture/site.h"

static struct numpy_allocator real;

static const struct numpy_array *owner_of(const void *data)
{
    return python.PyGILState_Check() ? numpy_array_of(data) : NULL;
}

static void *track(void *data, size_t bytes, const struct numpy_array *owner)
{
    struct record_buffer buffer = {
        .address = (uintptr_t)data, .bytes = bytes, .ledger = numpy_ledger};
    struct record *record = site_lock(&buffer);
    if (record) {
        buffer.shape = owner ? numpy_store_type(record, owner, bytes) : 0;
        if (data) {
            record_track(record, &buffer);
        } else {
            record_mark_failure(record, &buffer);
        }
        capture_unlock(record);
    }
    return data;
}

static void *allocate(void *context, size_t bytes)
{
    if (bytes < NUMPY_SMALLEST_BYTES || capture_thread.busy) {
        return real.malloc(context, bytes);
    }
    const struct numpy_array *owner = owner_of(NULL);
    capture_thread.busy = true;
    void *data = real.malloc(context, bytes);
    capture_thread.busy = false;
    return track(data, bytes, owner);
}

static void *allocate_zeros(void *context, size_t count, size_t each)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, each, &bytes) || bytes < NUMPY_SMALLEST_BYTES ||
        capture_thread.busy) {
        return real.calloc(context, count, each);
    }
    /* Found first, since the real function lets other threads run. */
    const struct numpy_array *owner = owner_of(NULL);
    capture_thread.busy = true;
    void *data = real.calloc(context, count, each);
    capture_thread.busy = false;
    return track(data, bytes, owner);
}

static void release(void *context, void *data, size_t bytes)
{
    struct record *record = bytes < NUMPY_SMALLEST_BYTES ? NULL : capture_lock_if_open();
    if (record) {
        record_untrack(record, numpy_ledger, (uintptr_t)data);
        capture_unlock(record);
    }
    real.free(context, data, bytes);
}

/* Another thread may get the old address before realloc returns, so the row waits elsewhere. */
static void move_row(uint64_t from, uint64_t to)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        struct format_slot *slot = record_find(record, numpy_ledger, from);
        if (slot) {
            record_move(record, slot, to);
        }
        capture_unlock(record);
    }
}

static void finish_resize(uint64_t key, const void *data, size_t bytes)
{
    struct record_buffer buffer = {
        .address = (uintptr_t)data, .bytes = bytes, .ledger = numpy_ledger};
    bool is_large = bytes >= NUMPY_SMALLEST_BYTES;
    struct record *record = is_large ? site_lock(&buffer) : capture_lock_if_open();
    if (!record) {
        return;
    }
    struct format_slot *old = record_find(record, numpy_ledger, key);
    if (!data) {
        record_mark_failure(record, &buffer);
    } else if (!is_large) {
        record_untrack(record, numpy_ledger, key);
    } else if (old) {
        const struct format_node *type = record_node(record, old->shape);
        buffer.shape = type ? record_shape(record, type->refs[FORMAT_SHAPE_DTYPE], NULL, 0) : 0;
        record_replace(record, old, &buffer);
    } else {
        record_track(record, &buffer);
    }
    capture_unlock(record);
}

static void *resize(void *context, void *data, size_t bytes)
{
    if (capture_thread.busy) {
        return real.realloc(context, data, bytes);
    }
    const struct numpy_array *owner = data ? owner_of(data) : NULL;
    uint64_t key = (uintptr_t)&owner | CAPTURE_NO_ADDRESS;
    move_row((uintptr_t)data, key);
    capture_thread.busy = true;
    void *moved = real.realloc(context, data, bytes);
    capture_thread.busy = false;
    if (moved || bytes) {
        finish_resize(key, moved, bytes);
    }
    if (!moved) {
        move_row(key, (uintptr_t)data);
    } else if (owner && bytes >= NUMPY_SMALLEST_BYTES) {
        numpy_describe_soon(owner);
    }
    return moved;
}

void numpy_watch_data(struct numpy_allocator *allocator)
{
    real = *allocator;
    objects_overwrite((void **)&allocator->free, (void *)release);
    objects_overwrite((void **)&allocator->realloc, (void *)resize);
    objects_overwrite((void **)&allocator->calloc, (void *)allocate_zeros);
    objects_overwrite((void **)&allocator->malloc, (void *)allocate);
}
