/*
 * Unpickled arrays, which keep the pickle's bytes or bytearray in place of data of their own. A
 * weak reference ends each row, so that no other array pays for it. The GIL guards everything here.
 */
#include <string.h>

#include "capture/heap/heap.h"
#include "capture/numpy/numpy.h"
#include "capture/python/layout.h"
#include "capture/site.h"

/* A row's `writer_state`: the heap block that it took over, and how many arrays share it. */
enum { HAS_BLOCK = 0x80, BLOCK_HAS_HEAD = 0x40, ARRAY_COUNT = 0x3F };

/* What an array's weak reference needs. */
struct unpickled {
    uint64_t address;
    /* The row's, or 0 if there is none. */
    uint64_t born;
};

static python_vectorcall *real_from_buffer;
static python_object *(*new_bytes)(const char *contents, ssize_t size);

static struct unpickled *contents_of(python_object *bytes)
{
    return (struct unpickled *)((char *)bytes + NUMPY_BYTES_DATA);
}

/* Where the heap block begins: at a bytes object's head, which some bytearrays' data has too. */
static const void *block_of(uint64_t address, bool has_head)
{
    return (const void *)(address - (has_head ? NUMPY_BYTES_DATA : 0));
}

/* Something else may keep the memory, so it is a heap block again until it is freed. */
static void end_row(struct record *record, const struct format_slot *slot)
{
    struct record_buffer row = record_buffer_of(slot);
    record_untrack(record, numpy_ledger, row.address);
    if (row.writer_state & HAS_BLOCK) {
        const void *block = block_of(row.address, row.writer_state & BLOCK_HAS_HEAD);
        /* Both types end their data with a zero byte. */
        heap_take_back(record, block, row.address + row.bytes + 1 - (uintptr_t)block, row.site);
    }
}

static python_object *forget(python_object *state, python_object *weak_reference)
{
    const struct unpickled *array = contents_of(state);
    struct record *record = capture_lock_if_open();
    if (record) {
        struct format_slot *slot = record_find(record, numpy_ledger, array->address);
        if (slot && slot->born == array->born && !(--slot->writer_state & ARRAY_COUNT)) {
            end_row(record, slot);
        }
        capture_unlock(record);
    }
    python.Py_DecRef(weak_reference);
    return python.Py_BuildValue("");
}

/* Returns the event that began the row, or 0. */
static uint64_t join_row(const struct numpy_array *array, uint64_t bytes)
{
    struct record_buffer row = {
        .address = (uintptr_t)array->data, .bytes = bytes, .ledger = numpy_ledger};
    struct record *record = site_lock(&row);
    if (!record) {
        return 0;
    }
    struct format_slot *slot = record_find(record, numpy_ledger, row.address);
    if (!slot) {
        /* As with NumPy's own data, the block leaves the heap's ledger, or peaks would add both. */
        row.writer_state = heap_hand_over(record, block_of(row.address, false)) ? HAS_BLOCK
                           : heap_hand_over(record, block_of(row.address, true))
                               ? HAS_BLOCK | BLOCK_HAS_HEAD
                               : 0;
        row.shape = numpy_store_type(record, array, bytes);
        slot = record_track(record, &row);
    }
    uint64_t born = 0;
    if (slot && (slot->writer_state & ARRAY_COUNT) < ARRAY_COUNT) {
        slot->writer_state++;
        born = slot->born;
    }
    capture_unlock(record);
    return born;
}

/* Other holders, such as shared memory that comes out of band, are listed as what they are. */
static bool is_large_bytes(const python_object *holder)
{
    const char *class = holder ? python_type_name(holder) : "";
    return (strcmp(class, "bytes") == 0 || strcmp(class, "bytearray") == 0) &&
           PYTHON_FIELD(ssize_t, holder, NUMPY_BYTES_SIZE) >= NUMPY_SMALLEST_BYTES;
}

void numpy_track_unpickled(python_object *array, const python_object *holder)
{
    static struct python_method method = {"memtally_forget", forget, PYTHON_METHOD_ONE_ARGUMENT};
    if (!new_bytes || !is_large_bytes(holder)) {
        return;
    }
    struct unpickled unpickled = {(uintptr_t)((struct numpy_array *)array)->data};
    python_object *state = new_bytes((const char *)&unpickled, sizeof unpickled);
    python_object *callback = state ? python.PyCFunction_NewEx(&method, state, NULL) : NULL;
    if (callback && python.PyWeakref_NewRef(numpy_root_of(array), callback)) {
        contents_of(state)->born =
            join_row((void *)array, PYTHON_FIELD(uint64_t, holder, NUMPY_BYTES_SIZE));
    }
    python.Py_DecRef(callback);
    python.Py_DecRef(state);
    python.PyErr_Clear();
}

void numpy_untrack_unpickled(const struct numpy_array *array)
{
    struct record *record = is_large_bytes(array->base) ? capture_lock_if_open() : NULL;
    if (record) {
        const struct format_slot *slot = record_find(record, numpy_ledger, (uintptr_t)array->data);
        if (slot) {
            end_row(record, slot);
        }
        capture_unlock(record);
    }
}

/* Protocol 5 calls this in place of `__setstate__`. */
static python_object *from_buffer(python_object *callable, python_object *const *arguments,
                                  size_t count_and_flag, python_object *keyword_names)
{
    python_object *array = real_from_buffer(callable, arguments, count_and_flag, keyword_names);
    if (array && array->type == numpy_array_class && python_argument_count(count_and_flag)) {
        numpy_track_unpickled(array, arguments[0]);
    }
    return array;
}

static bool hook_unpickling(bool late)
{
    (void)late;
    python_object *function = python_global("numpy._core.numeric", "_frombuffer");
    function = function ? function : python_global("numpy.core.numeric", "_frombuffer");
    if (!numpy_array_class || (!function && !python_global("numpy", "ndarray"))) {
        return false;
    }
    *(void **)&new_bytes = objects_symbol("PyBytes_FromStringAndSize");
    if (!python_wrap(function, from_buffer, &real_from_buffer)) {
        process_note_gap("NumPy arrays that are unpickled with protocol 5 are not counted.");
    }
    return true;
}

const struct runtime numpy_pickle_runtime = {.python_imported = hook_unpickling};
