/*
 * The few parts of the CUDA driver's interface that are used. NVIDIA's headers are not needed to
 * build; tests/test_cuda_interfaces.py checks these against them.
 */
#ifndef MEMTALLY_CAPTURE_CUDA_API_H
#define MEMTALLY_CAPTURE_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

enum {
    /* The newest version whose headers these were checked against. */
    CUDA_CHECKED_VERSION = 13020,
    CUDA_OK = 0,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NO_CONTEXT = 201,
    CUDA_ON_DEVICE = 1,
    CUDA_TYPE_MANAGED = 2,
    CUDA_UUID_BYTES = 16,
};

/* An address in either memory, or a handle: a context, stream, pool or physical allocation. */
typedef uint64_t cuda_word;

/* CUmemLocation */
struct cuda_location {
    int type;
    int id;
};

/* The start of both CUmemAllocationProp and CUmemPoolProps. */
struct cuda_properties {
    int type;
    int handle_types;
    struct cuda_location location;
};

/*
 * X(job, parameters, arguments, exported name, name for cuGetProcAddress, first version with these
 * parameters). Each returns a CUresult. A function that takes a stream is also exported with the
 * suffix _ptsz.
 */
// clang-format off
#define CUDA_HOOKS(X)                                                                              \
    X(find, (const char *name, void **found, int version, uint64_t flags),                         \
      (name, found, version, flags), cuGetProcAddress, cuGetProcAddress, 11030)                    \
    X(find_with_status, (const char *name, void **found, int version, uint64_t flags, int *status),\
      (name, found, version, flags, status), cuGetProcAddress_v2, cuGetProcAddress, 12000)         \
    X(allocate, (cuda_word *address, size_t bytes),                                                \
      (address, bytes), cuMemAlloc_v2, cuMemAlloc, 3020)                                           \
    X(allocate_pitched, (cuda_word *address, size_t *pitch, size_t width, size_t height,           \
                         unsigned item_bytes),                                                     \
      (address, pitch, width, height, item_bytes), cuMemAllocPitch_v2, cuMemAllocPitch, 3020)      \
    X(allocate_managed, (cuda_word *address, size_t bytes, unsigned flags),                        \
      (address, bytes, flags), cuMemAllocManaged, cuMemAllocManaged, 6000)                         \
    X(allocate_async, (cuda_word *address, size_t bytes, cuda_word stream),                        \
      (address, bytes, stream), cuMemAllocAsync, cuMemAllocAsync, 11020)                           \
    X(allocate_from_pool, (cuda_word *address, size_t bytes, cuda_word pool, cuda_word stream),    \
      (address, bytes, pool, stream), cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020)     \
    X(allocate_pinned, (cuda_word *address, size_t bytes),                                         \
      (address, bytes), cuMemAllocHost_v2, cuMemAllocHost, 3020)                                   \
    X(allocate_pinned_with, (cuda_word *address, size_t bytes, unsigned flags),                    \
      (address, bytes, flags), cuMemHostAlloc, cuMemHostAlloc, 2020)                               \
    X(free_plain, (cuda_word address), (address), cuMemFree_v2, cuMemFree, 3020)                   \
    X(free_pinned, (cuda_word address), (address), cuMemFreeHost, cuMemFreeHost, 2000)             \
    X(free_async, (cuda_word address, cuda_word stream),                                           \
      (address, stream), cuMemFreeAsync, cuMemFreeAsync, 11020)                                    \
    X(create_physical, (cuda_word *handle, size_t bytes, const struct cuda_properties *properties, \
                        uint64_t flags),                                                           \
      (handle, bytes, properties, flags), cuMemCreate, cuMemCreate, 10020)                         \
    X(retain_physical, (cuda_word *handle, cuda_word address),                                     \
      (handle, address), cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000)          \
    X(release_physical, (cuda_word handle), (handle), cuMemRelease, cuMemRelease, 10020)           \
    X(map, (cuda_word address, size_t bytes, size_t offset, cuda_word handle, uint64_t flags),     \
      (address, bytes, offset, handle, flags), cuMemMap, cuMemMap, 10020)                          \
    X(unmap, (cuda_word address, size_t bytes), (address, bytes), cuMemUnmap, cuMemUnmap, 10020)   \
    X(create_pool, (cuda_word *pool, const struct cuda_properties *properties),                    \
      (pool, properties), cuMemPoolCreate, cuMemPoolCreate, 11020)                                 \
    X(destroy_pool, (cuda_word pool), (pool), cuMemPoolDestroy, cuMemPoolDestroy, 11020)           \
    X(default_pool_of, (cuda_word *pool, int device),                                              \
      (pool, device), cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, 11020)                 \
    X(default_pool_at, (cuda_word *pool, struct cuda_location *location, int type),                \
      (pool, location, type), cuMemGetDefaultMemPool, cuMemGetDefaultMemPool, 13000)               \
    X(create_context_2, (cuda_word *context, unsigned flags, int device),                          \
      (context, flags, device), cuCtxCreate_v2, cuCtxCreate, 3020)                                 \
    X(create_context_3, (cuda_word *context, void *options, int count, unsigned flags, int device),\
      (context, options, count, flags, device), cuCtxCreate_v3, cuCtxCreate, 11040)                \
    X(create_context_4, (cuda_word *context, void *options, unsigned flags, int device),           \
      (context, options, flags, device), cuCtxCreate_v4, cuCtxCreate, 12050)                       \
    X(destroy_context, (cuda_word context), (context), cuCtxDestroy_v2, cuCtxDestroy, 4000)        \
    X(reset_primary, (int device),                                                                 \
      (device), cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 7000)                         \
    X(release_primary, (int device),                                                               \
      (device), cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 7000)

/* X(job, parameters, exported name). None initialises anything. Counting needs only the first. */
#define CUDA_QUERIES(X)                                                                            \
    X(current_device, (int *device), cuCtxGetDevice)                                               \
    X(current_context, (cuda_word *context), cuCtxGetCurrent)                                      \
    X(primary_state, (int device, unsigned *flags, int *active), cuDevicePrimaryCtxGetState)       \
    X(uuid, (unsigned char *uuid, int device), cuDeviceGetUuid_v2)                                 \
    X(room, (size_t *free_bytes, size_t *total_bytes), cuMemGetInfo_v2)
// clang-format on

#endif
