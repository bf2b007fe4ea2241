/*
 * The parts of the PJRT C API that the hooks use. Each struct stops at the last field that they
 * touch. tests/runtimes/test_pjrt.py checks all of it against the real header.
 */
#ifndef MEMTALLY_CAPTURE_PJRT_API_H
#define MEMTALLY_CAPTURE_PJRT_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each function's name, without its prefix, and its place in the table. */
// clang-format off
#define PJRT_FUNCTIONS(X) \
    X(Error_Destroy, 0) X(Error_Message, 1) X(Error_GetCode, 2) X(Event_Destroy, 5) \
    X(Event_IsReady, 6) X(Event_Error, 7) X(Event_Await, 8) X(Event_OnReady, 9) \
    X(Client_Create, 10) X(Client_PlatformName, 12) X(Client_Compile, 20) \
    X(Client_BufferFromHostBuffer, 22) X(Device_LocalHardwareId, 31) X(Device_MemoryStats, 34) \
    X(Memory_Kind, 36) X(Memory_AddressableByDevices, 39) X(Executable_Destroy, 40) \
    X(Executable_Name, 41) X(Executable_NumOutputs, 44) X(LoadedExecutable_Destroy, 50) \
    X(LoadedExecutable_GetExecutable, 51) X(LoadedExecutable_AddressableDevices, 52) \
    X(LoadedExecutable_Execute, 55) X(Buffer_Destroy, 58) X(Buffer_ElementType, 59) \
    X(Buffer_Dimensions, 60) X(Buffer_OnDeviceSizeInBytes, 64) X(Buffer_Device, 65) \
    X(Buffer_Memory, 66) X(Buffer_Delete, 67) X(Buffer_IsDeleted, 68) X(Buffer_CopyToDevice, 69) \
    X(Buffer_ReadyEvent, 72) X(Buffer_OpaqueDeviceMemoryDataPointer, 76) \
    X(Buffer_CopyToMemory, 92) X(Client_CreateViewOfDeviceBuffer, 93) \
    X(Executable_GetCompiledMemoryStats, 96) \
    X(AsyncHostToDeviceTransferManager_RetrieveBuffer, 104) \
    X(Client_CreateUninitializedBuffer, 112)
// clang-format on

#define PJRT_ENUMERATE(name, place) pjrt_##name = (place),
enum pjrt_function { PJRT_FUNCTIONS(PJRT_ENUMERATE) pjrt_function_count };

enum { pjrt_resource_exhausted = 8, pjrt_first_zero_copy_semantics = 2 };

/* Returns an error, which its receiver destroys, or NULL. */
typedef void *pjrt_call(void *arguments);

struct pjrt_header {
    size_t size;
    void *extensions;
};

struct pjrt_api {
    struct pjrt_header header;
    struct pjrt_header version_header;
    int major_version;
    int minor_version;
    pjrt_call *functions[];
};

/* The arguments of most calls: an object, and what the call says about it. */
struct pjrt_question {
    struct pjrt_header header;
    void *object;
    union {
        bool flag;
        int number;
        size_t size;
        void *pointer;
    };
    size_t count;
};

struct pjrt_on_ready {
    struct pjrt_header header;
    void *event;
    void (*callback)(void *error, void *context);
    void *context;
};

struct pjrt_client_create {
    struct pjrt_header header;
    void *options[6];
    void *client;
};

struct pjrt_program {
    struct pjrt_header header;
    const char *code;
    size_t code_size;
    const char *format;
    size_t format_size;
};

struct pjrt_compile {
    struct pjrt_header header;
    void *client;
    const struct pjrt_program *program;
};

struct pjrt_from_host {
    struct pjrt_header header;
    void *client;
    const void *data;
    int type;
    const int64_t *dimensions;
    size_t rank;
    void *strides[2];
    int semantics;
    void *device;
    void *memory;
    void *layout;
    void *event;
    void *buffer;
};

struct pjrt_uninitialized {
    struct pjrt_header header;
    void *client;
    const int64_t *dimensions;
    size_t rank;
    int type;
    void *layout;
    void *device;
    void *memory;
    void *buffer;
};

struct pjrt_view {
    struct pjrt_header header;
    void *client;
    void *data;
    void *description[8];
    void *buffer;
};

/* For copies, and for taking a buffer from a transfer manager. */
struct pjrt_derive {
    struct pjrt_header header;
    void *source;
    void *destination;
    void *buffer;
};

struct pjrt_execute {
    struct pjrt_header header;
    void *executable;
    void *options;
    void *const *const *arguments;
    size_t device_count;
    size_t argument_count;
    void **const *outputs;
    void *events;
    void *device;
};

struct pjrt_optional {
    int64_t value;
    bool is_set;
};

struct pjrt_memory_stats {
    struct pjrt_header header;
    void *device;
    int64_t bytes_in_use;
    struct pjrt_optional peak_and_counts[3];
    struct pjrt_optional bytes_limit;
    struct pjrt_optional reservations[3];
    struct pjrt_optional largest_free_block_bytes;
    struct pjrt_optional pool_bytes;
};

struct pjrt_compiled_stats {
    struct pjrt_header header;
    void *executable;
    int64_t other_bytes[4];
    int64_t temp_bytes;
};

#endif
