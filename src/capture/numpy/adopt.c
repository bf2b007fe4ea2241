/*
 * Counts the arrays that existed before start(). The garbage collector does not list arrays, so
 * they are found through the objects and frames that refer to them.
 */
#include "capture/numpy/numpy.h"
#include "capture/python/layout.h"

enum { DEEPEST_UNTRACKED_NESTING = 16 };

typedef int visit_function(python_object *object, void *depth);

static int (*is_container)(python_object *object);
static int (*is_tracked)(python_object *object);

static bool is_array(const python_object *object)
{
    return object && python.PyType_IsSubtype(object->type, numpy_array_class);
}

static void adopt(python_object *object)
{
    object = numpy_root_of(object);
    const struct numpy_array *array = (void *)object;
    if (!(array->flags & NUMPY_OWNS_DATA) || array->handler != numpy_default_handler) {
        return;
    }
    /* Asked of ndarray itself, so that no subclass's code runs in the middle of a traversal. */
    python_object *getter = python_attribute(numpy_array_class, "nbytes");
    python_object *size =
        getter ? python.PyObject_CallMethod(getter, "__get__", "O", object) : NULL;
    long long bytes = size ? python.PyLong_AsLongLong(size) : 0;
    python.Py_DecRef(size);
    python.Py_DecRef(getter);
    struct record *record = bytes >= NUMPY_SMALLEST_BYTES ? capture_lock() : NULL;
    if (!record) {
        return;
    }
    struct record_buffer buffer = {
        .address = (uintptr_t)array->data, .bytes = (uint64_t)bytes, .ledger = numpy_ledger};
    if (!record_find(record, numpy_ledger, buffer.address)) {
        buffer.shape = numpy_store_type(record, array, buffer.bytes);
        record_track(record, &buffer);
    }
    capture_unlock(record);
}

static visit_function visit;

static void look_inside(python_object *object, uintptr_t depth)
{
    int (*traverse)(python_object *, visit_function *, void *);
    *(void **)&traverse = PYTHON_FIELD(void *, object->type, NUMPY_TYPE_TRAVERSE);
    if (traverse) {
        traverse(object, visit, (void *)(depth + 1));
    }
}

/* The collector stops tracking tuples and dicts that hold only arrays and the like. */
static int visit(python_object *object, void *depth)
{
    if (is_array(object)) {
        adopt(object);
    } else if (object && (uintptr_t)depth < DEEPEST_UNTRACKED_NESTING && is_container(object) &&
               !is_tracked(object)) {
        look_inside(object, (uintptr_t)depth);
    }
    return 0;
}

static void look_inside_each(python_object *list)
{
    for (ssize_t at = 0; list && at < python.PyList_Size(list); at++) {
        look_inside(python.PyList_GetItem(list, at), 0);
    }
    python.Py_DecRef(list);
}

static void look_inside_frames(python_object *frame)
{
    python.Py_IncRef(frame);
    while (frame && frame != python._Py_NoneStruct) {
        python_object *locals = python_attribute(frame, "f_locals");
        python_object *copy = locals ? python.PyObject_CallMethod(locals, "copy", NULL) : NULL;
        if (copy && is_container(copy)) {
            look_inside(copy, 0);
        }
        python.PyErr_Clear();
        python.Py_DecRef(copy);
        python.Py_DecRef(locals);
        python_object *caller = python_attribute(frame, "f_back");
        python.Py_DecRef(frame);
        frame = caller;
    }
    python.Py_DecRef(frame);
}

void numpy_adopt_arrays(void)
{
    *(void **)&is_container = objects_symbol("PyObject_IS_GC");
    *(void **)&is_tracked = objects_symbol("PyObject_GC_IsTracked");
    python_object *collector = python.PyImport_ImportModule("gc");
    python_object *threads =
        collector ? python.PyObject_CallMethod(python_module("sys"), "_current_frames", NULL)
                  : NULL;
    if (threads && is_container && is_tracked) {
        look_inside_each(python.PyObject_CallMethod(collector, "get_objects", NULL));
        python_object *frame;
        for (ssize_t at = 0; python.PyDict_Next(threads, &at, NULL, &frame);) {
            look_inside_frames(frame);
        }
    } else {
        process_note_gap("NumPy arrays made before memtally.start() are not counted.");
    }
    python.Py_DecRef(threads);
    python.Py_DecRef(collector);
}
