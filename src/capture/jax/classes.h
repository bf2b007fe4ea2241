/*
 * The C++ classes in jaxlib that the hooks use. jaxlib exports none of them, but its file has a
 * symbol table, which says where each class's table of virtual methods is and what each slot does.
 */
#ifndef MEMTALLY_CAPTURE_JAX_CLASSES_H
#define MEMTALLY_CAPTURE_JAX_CLASSES_H

#include "capture/capture.h"

// clang-format off
#define JAX_CLASSES(X) \
    X(JAX_BUFFER, "_ZTVN3xla20CommonPjRtBufferImplE") \
    X(JAX_RAW_BUFFER, "_ZTVN3xla12CpuRawBufferE") \
    X(JAX_MEMORY, "_ZTVN3xla20CpuDeviceMemoryOwnedE") \
    X(JAX_BLOCK, "_ZTVN3xla12_GLOBAL__N_113AlignedMemoryE") \
    X(JAX_ALLOCATOR, "_ZTVN3xla12_GLOBAL__N_116AlignedAllocatorE") \
    X(JAX_EXECUTABLE, "_ZTVN3xla4ifrt20PjRtLoadedExecutableE") \
    X(JAX_DEVICE, "_ZTVN3xla13PjRtCpuDeviceE", "_ZTVN3xla16CommonPjRtDeviceE")

/* Each method's class, and a pattern for its symbol that also fixes its parameters. */
#define JAX_METHODS(X) \
    X(JAX_BUFFER_DESTROY, JAX_BUFFER, "*D[12]Ev") \
    X(JAX_BUFFER_DISPOSE, JAX_BUFFER, "*D0Ev") \
    X(JAX_BUFFER_DELETE, JAX_BUFFER, "*6DeleteEv") \
    X(JAX_BUFFER_ELEMENT_TYPE, JAX_BUFFER, "*12element_typeEv") \
    X(JAX_BUFFER_DIMENSIONS, JAX_BUFFER, "*10dimensionsEv") \
    X(JAX_BUFFER_MEMORY_SPACE, JAX_BUFFER, "*12memory_spaceEv") \
    X(JAX_BUFFER_DEVICE, JAX_BUFFER, "*6deviceEv") \
    X(JAX_BUFFER_READY_FUTURE, JAX_BUFFER, "*14GetReadyFutureEv") \
    X(JAX_BUFFER_LEND, JAX_BUFFER, "*24AcquireExternalReferenceEv") \
    X(JAX_RAW_BUFFER_DISPOSE, JAX_RAW_BUFFER, "*D0Ev") \
    X(JAX_MEMORY_DATA, JAX_MEMORY, "*12untyped_dataEv") \
    X(JAX_MEMORY_BYTES, JAX_MEMORY, "*10size_bytesEv") \
    X(JAX_BLOCK_DISPOSE, JAX_BLOCK, "*D0Ev") \
    X(JAX_BLOCK_DATA, JAX_BLOCK, "*4baseEv") \
    X(JAX_ALLOCATOR_ALLOCATE, JAX_ALLOCATOR, "*8AllocateEmm") \
    X(JAX_EXECUTABLE_NAME, JAX_EXECUTABLE, "*4nameEv") \
    X(JAX_EXECUTABLE_EXECUTE, JAX_EXECUTABLE, \
      "*7ExecuteEN4absl*4SpanIN3tsl11RCReferenceINS0_5ArrayEEEEERKNS0_14ExecuteOptionsE*" \
      "8optionalINS0_18RCReferenceWrapperINS0_10DeviceListEEEE*(E)") \
    X(JAX_DEVICE_NUMBER, JAX_DEVICE, "*17local_hardware_idEv")
// clang-format on

#define JAX_ENUMERATE(name, ...) name,
enum jax_class { JAX_CLASSES(JAX_ENUMERATE) JAX_CLASS_COUNT };
enum jax_method { JAX_METHODS(JAX_ENUMERATE) JAX_METHOD_COUNT };

enum { JAX_MOST_METHODS = 64, JAX_TABLE_HEADER_WORDS = 2 };

/* The start of any of those objects. */
struct jax_object {
    void *const *methods;
};

/* A pointer and a length, which is how a Span or a string_view is returned. */
struct jax_span {
    const void *data;
    size_t count;
};

/* The first word of an absl::StatusOr that holds a value. */
enum { JAX_STATUS_OK = 1 };

/* The start of a tsl::AsyncValue: a value that may not have been made yet. */
struct jax_future {
    uint32_t references;
    uint32_t kind;
    _Atomic uintptr_t state;
    char rest[48];
    struct jax_object value;
};

enum { JAX_FUTURE_BITS = 3, JAX_FUTURE_READY = 2, JAX_FUTURE_FAILED = 3 };

extern struct jax_classes {
    void **tables[JAX_CLASS_COUNT];
    size_t sizes[JAX_CLASS_COUNT];
    size_t slots[JAX_METHOD_COUNT];
    /* Each method as it was before any hook. */
    void *real[JAX_METHOD_COUNT];
} jax_classes;

#define JAX_REAL(result, method, ...) ((result(*)(__VA_ARGS__))jax_classes.real[method])
/* For an object that may be of a sibling class. */
#define JAX_CALL(result, object, method)                                                           \
    ((result(*)(const struct jax_object *))(object)->methods[jax_classes.slots[method]])(object)

/* Fills in jax_classes. False unless each class and method is there exactly once. */
bool jax_find_classes(const struct object *library);
/* Redirects a method for every object of its class. */
void jax_hook(enum jax_method method, void *replacement);

/* A class's table with hooks of its own. Giving it to an object marks the object, at no cost. */
struct jax_table {
    void *header[JAX_TABLE_HEADER_WORDS];
    void *methods[JAX_MOST_METHODS];
};

void jax_copy_table(struct jax_table *copy, enum jax_class class);

static inline void jax_mark(struct jax_object *object, const struct jax_table *table)
{
    __atomic_store_n(&object->methods, table->methods, __ATOMIC_RELEASE);
}

static inline bool jax_is_marked(const struct jax_object *object, const struct jax_table *table)
{
    return __atomic_load_n(&object->methods, __ATOMIC_ACQUIRE) == table->methods;
}

#endif
