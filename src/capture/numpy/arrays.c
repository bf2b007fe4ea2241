/*
 * Says which array a block of data is for. NumPy makes the object and fills in its dtype and shape
 * just before it asks for data, so that is the newest one. The GIL guards everything here.
 */
#include <stdio.h>
#include <string.h>

#include "capture/numpy/numpy.h"
#include "capture/python/layout.h"

enum { TYPE_SEED = 0x6E70 };

typedef python_object *allocate_function(python_object *class, ssize_t items);
typedef python_object *method_function(python_object *self, void *, void *, void *);

/* Neither is a reference: each is cleared when its array goes. */
static const struct numpy_array *newest;
static const struct numpy_array *resized;

static allocate_function *real_allocate;
static allocate_function *real_allocate_subclass;
static method_function *real_resize;
static method_function *real_set_state;
static void (*real_deallocate)(python_object *array);
static int (*real_initialise_class)(python_object *class, python_object *, python_object *);
static int (*add_pending_call)(int (*function)(void *), void *argument);

const struct numpy_array *numpy_array_of(const void *data)
{
    return newest && newest->data == data && newest->dtype ? newest : NULL;
}

python_object *numpy_root_of(python_object *array)
{
    for (python_object *base; (base = ((struct numpy_array *)array)->base) &&
                              python.PyType_IsSubtype(base->type, numpy_array_class);) {
        array = base;
    }
    return array;
}

/* As `dtype.name`, which is written in Python, but without a date's unit. */
static format_ref store_dtype(struct record *record, const struct numpy_dtype *dtype, uint64_t bits)
{
    static const char KINDS[] = "iufcSUV";
    static const char *const SIZED[] = {"int", "uint", "float", "complex", "bytes", "str", "void"};
    const char *kind = memchr(KINDS, dtype->kind, CAPTURE_COUNT(SIZED));
    if (kind && dtype->number >= 0 && dtype->number < NUMPY_FIRST_USER_TYPE) {
        char name[32];
        snprintf(name, sizeof name, "%s%llu", SIZED[kind - KINDS], (unsigned long long)bits);
        return record_string(record, name);
    }
    const char *name = PYTHON_FIELD(const char *, dtype->scalar_class, PYTHON_TYPE_NAME);
    name = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    size_t length = strlen(name);
    return record_bytes(record, name, length - (length && name[length - 1] == '_'));
}

format_ref numpy_store_type(struct record *record, const struct numpy_array *array, uint64_t bytes)
{
    uint64_t key = hash_word(hash_word(TYPE_SEED, (uint64_t)array->dtype->number), bytes);
    key = hash_word(key, (uintptr_t)array->dtype->scalar_class);
    uint64_t count = 1;
    for (int at = 0; at < array->rank; at++) {
        key = hash_word(key, (uint64_t)array->dimensions[at]);
        count *= (uint64_t)array->dimensions[at];
    }
    format_ref type = record_recall(record, key);
    if (!type && count && bytes % count == 0 && array->dtype->scalar_class) {
        static const int64_t SCALAR[1];
        type = record_shape(record, store_dtype(record, array->dtype, bytes / count * 8),
                            array->rank ? array->dimensions : SCALAR, (size_t)array->rank);
        record_remember(record, key, type);
    }
    return type;
}

static void describe(const struct numpy_array *array)
{
    struct record *record = array->flags & NUMPY_OWNS_DATA ? capture_lock_if_open() : NULL;
    if (record) {
        record_tidy_nodes(record);
        struct format_slot *slot = record_find(record, numpy_ledger, (uintptr_t)array->data);
        format_ref type = slot ? numpy_store_type(record, array, slot->bytes) : 0;
        if (type) {
            record_publish(&slot->shape, type);
        }
        capture_unlock(record);
    }
}

static int describe_resized(void *unused)
{
    (void)unused;
    if (resized) {
        describe(resized);
    }
    resized = NULL;
    return 0;
}

void numpy_describe_soon(const struct numpy_array *array)
{
    if (resized || (add_pending_call && add_pending_call(describe_resized, NULL) == 0)) {
        resized = array;
    }
}

static python_object *allocate(python_object *class, ssize_t items)
{
    python_object *array = real_allocate(class, items);
    /* NumPy's own function leaves the memory as it found it. */
    if (array) {
        ((struct numpy_array *)array)->dtype = NULL;
    }
    newest = (void *)array;
    return array;
}

static python_object *allocate_subclass(python_object *class, ssize_t items)
{
    python_object *array = real_allocate_subclass(class, items);
    newest = (void *)array;
    return array;
}

static void deallocate(python_object *array)
{
    if (newest == (void *)array) {
        newest = NULL;
    }
    if (resized == (void *)array) {
        resized = NULL;
    }
    real_deallocate(array);
}

/* A class written in Python does not inherit its allocation function. */
static void watch_subclass(python_object *class)
{
    allocate_function **slot = &PYTHON_FIELD(allocate_function *, class, NUMPY_TYPE_ALLOC);
    if (*slot == real_allocate_subclass) {
        *slot = allocate_subclass;
    }
}

static int initialise_class(python_object *class, python_object *arguments, python_object *keywords)
{
    if (python.PyType_IsSubtype(class, numpy_array_class)) {
        watch_subclass(class);
    }
    return real_initialise_class(class, arguments, keywords);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the classes are */
static void watch_subclasses_of(python_object *class)
{
    python_object *subclasses = python.PyObject_CallMethod(class, "__subclasses__", NULL);
    for (ssize_t at = 0; subclasses && at < python.PyList_Size(subclasses); at++) {
        watch_subclass(python.PyList_GetItem(subclasses, at));
        watch_subclasses_of(python.PyList_GetItem(subclasses, at));
    }
    python.Py_DecRef(subclasses);
    python.PyErr_Clear();
}

/* These two give an old array new data. Every calling convention fits in four words. */
static python_object *resize(python_object *self, void *second, void *third, void *fourth)
{
    python_object *result = real_resize(self, second, third, fourth);
    if (result) {
        describe((void *)self);
    }
    return result;
}

static python_object *set_state(python_object *self, void *second, void *third, void *fourth)
{
    const struct numpy_array *array = (void *)self;
    numpy_untrack_unpickled(array);
    python_object *result = real_set_state(self, second, third, fourth);
    if (result) {
        describe(array);
        numpy_track_unpickled(self, array->flags & NUMPY_OWNS_DATA ? NULL : array->base);
    }
    return result;
}

static void replace(void *place, void *replacement, void *real)
{
    *(void **)real = *(void **)place;
    objects_overwrite(place, replacement);
}

void numpy_watch_arrays(void)
{
    char *class = (char *)numpy_array_class;
    *(void **)&add_pending_call = objects_symbol("Py_AddPendingCall");
    /* Taken from a class written in Python, since a program's own address for it may differ. */
    python_object *plain = python_attribute(python_module("_frozen_importlib"), "ModuleSpec");
    real_allocate_subclass =
        plain ? PYTHON_FIELD(allocate_function *, plain, NUMPY_TYPE_ALLOC) : NULL;
    python.Py_DecRef(plain);

    replace(class + PYTHON_TYPE_DEALLOC, deallocate, &real_deallocate);
    replace(class + NUMPY_TYPE_ALLOC, allocate, &real_allocate);
    replace((char *)numpy_array_class->type + NUMPY_TYPE_INIT, initialise_class,
            &real_initialise_class);
    watch_subclasses_of(numpy_array_class);
    for (struct python_method *method =
             PYTHON_FIELD(struct python_method *, class, NUMPY_TYPE_METHODS);
         method && method->name; method++) {
        if (strcmp(method->name, "resize") == 0) {
            replace(&method->function, resize, &real_resize);
        } else if (strcmp(method->name, "__setstate__") == 0) {
            replace(&method->function, set_state, &real_set_state);
        }
    }
}
