/*
 * The few fields of PyTorch's objects that its C interface does not give without side effects.
 * tests/runtimes/test_torch_layout.py checks them against the installed headers, and tensor.c
 * against the program's first tensor.
 */
#ifndef MEMTALLY_CAPTURE_TORCH_LAYOUT_H
#define MEMTALLY_CAPTURE_TORCH_LAYOUT_H

#include <stdint.h>

enum { TORCH_DEVICE_CPU = 0, TORCH_DEVICE_CUDA = 1 };

/* c10::DataPtr */
struct torch_data_pointer {
    void *data;
    void (*deleter)(void *context);
    void *context;
    int8_t device_type;
    int8_t device_index;
};

/* The start of c10::StorageImpl. */
struct torch_storage {
    const void *virtual_table;
    uint64_t reference_counts;
    struct torch_data_pointer pointer;
    /* Negative when the size is symbolic. */
    int64_t bytes;
};

/* The start of c10::TensorImpl. */
struct torch_tensor_body {
    const void *virtual_table;
    uint64_t reference_counts;
    struct torch_storage *storage;
};

/* at::Tensor */
struct torch_tensor {
    struct torch_tensor_body *body;
};

/* c10::ScalarType in order, with NumPy's spelling where it has one. */
static const struct {
    const char *name;
    uint8_t bytes;
} TORCH_DTYPES[] = {
    // clang-format off
    {"uint8", 1}, {"int8", 1}, {"int16", 2}, {"int32", 4}, {"int64", 8}, {"float16", 2},
    {"float32", 4}, {"float64", 8}, {"complex32", 4}, {"complex64", 8}, {"complex128", 16},
    {"bool", 1}, {"qint8", 1}, {"quint8", 1}, {"qint32", 4}, {"bfloat16", 2}, {"quint4x2", 1},
    {"quint2x4", 1}, {"bits1x8", 1}, {"bits2x4", 1}, {"bits4x2", 1}, {"bits8", 1}, {"bits16", 2},
    {"float8_e5m2", 1}, {"float8_e4m3fn", 1}, {"float8_e5m2fnuz", 1}, {"float8_e4m3fnuz", 1},
    {"uint16", 2}, {"uint32", 4}, {"uint64", 8}, {"uint1", 1}, {"uint2", 1}, {"uint3", 1},
    {"uint4", 1}, {"uint5", 1}, {"uint6", 1}, {"uint7", 1}, {"int1", 1}, {"int2", 1}, {"int3", 1},
    {"int4", 1}, {"int5", 1}, {"int6", 1}, {"int7", 1}, {"float8_e8m0fnu", 1},
    {"float4_e2m1fn_x2", 1}, {"bcomplex32", 4}, {"float8_e5m3fnu", 1},
    // clang-format on
};

#endif
