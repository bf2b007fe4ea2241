/*
 * The parts of NumPy's C ABI that the hooks use, the same in 1.22 and later.
 * tests/runtimes/test_numpy.py checks them against NumPy's and Python's own headers.
 */
#ifndef MEMTALLY_CAPTURE_NUMPY_LAYOUT_H
#define MEMTALLY_CAPTURE_NUMPY_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

enum {
    /* Indexes into the table in `_ARRAY_API`. */
    NUMPY_API_ABI_VERSION = 0,
    NUMPY_API_ARRAY_TYPE = 2,
    NUMPY_API_FEATURE_VERSION = 211,
    NUMPY_API_DEFAULT_HANDLER = 306,
    NUMPY_ABI_1 = 0x01000009,
    NUMPY_ABI_2 = 0x02000000,
    NUMPY_FEATURES_1_22 = 0x0F,
    NUMPY_OWNS_DATA = 4,
    NUMPY_FIRST_USER_TYPE = 256,
    /* Byte offsets in a Python type. */
    NUMPY_TYPE_TRAVERSE = 184,
    NUMPY_TYPE_METHODS = 232,
    NUMPY_TYPE_INIT = 296,
    NUMPY_TYPE_ALLOC = 304,
    /* In a bytes object. A bytearray has its size in the same place. */
    NUMPY_BYTES_SIZE = 16,
    NUMPY_BYTES_DATA = 32,
};

struct numpy_dtype {
    void *object_head[2];
    struct python_object *scalar_class;
    char kind;
    int number;
};

struct numpy_array {
    void *object_head[2];
    void *data;
    int rank;
    const int64_t *dimensions;
    const int64_t *strides;
    struct python_object *base;
    struct numpy_dtype *dtype;
    int flags;
    void *weak_references;
    void *buffer_info;
    struct python_object *handler;
};

struct numpy_allocator {
    void *context;
    void *(*malloc)(void *context, size_t bytes);
    void *(*calloc)(void *context, size_t count, size_t each);
    void *(*realloc)(void *context, void *data, size_t bytes);
    void (*free)(void *context, void *data, size_t bytes);
};

struct numpy_handler {
    char name[127];
    uint8_t version;
    struct numpy_allocator allocator;
};

#endif
