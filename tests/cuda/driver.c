/*
 * A simulated libcuda.so.1, compiled against NVIDIA's cuda.h. Device memory is host memory, and no
 * kernel runs.
 */
#include <cuda.h>
#include <pthread.h>
#include <string.h>

#include "simulation.h"

enum { MAX_BLOCKS = 8192, GRANULE_BYTES = 2 << 20, PITCH_BYTES = 512, HOST = -1, MANAGED = -2 };

struct CUctx_st {
    int device;
    int references;
};

struct CUmemPoolHandle_st {
    int device;
};

/* An allocation, or a mapping of one that is physical. */
struct block {
    bool is_used;
    CUdeviceptr address;
    size_t bytes;
    int device;
    CUcontext context;
    int references;
    struct block *physical;
};

static struct simulation *simulation;
static int visible[SIMULATED_GPUS];
static int visible_count;
static struct CUctx_st primaries[SIMULATED_GPUS];
static struct CUmemPoolHandle_st default_pools[SIMULATED_GPUS];
static struct block blocks[MAX_BLOCKS];
static size_t block_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local CUcontext current;

static struct simulated_gpu *gpu_of(int device)
{
    return &simulation->gpus[visible[device]];
}

static bool charge(int device, int64_t bytes)
{
    if (device < 0) {
        return true;
    }
    struct simulated_gpu *gpu = gpu_of(device);
    if (bytes > 0 && simulated_used_bytes(gpu) + (uint64_t)bytes > gpu->total_bytes) {
        return false;
    }
    uint64_t pid = (uint64_t)getpid();
    for (size_t at = 0; at < SIMULATED_USERS; at++) {
        if (gpu->users[at].pid == pid) {
            gpu->users[at].bytes += (uint64_t)bytes;
            return true;
        }
    }
    for (size_t at = 0; at < SIMULATED_USERS; at++) {
        uint64_t user = gpu->users[at].pid;
        if (!simulated_is_alive(user) &&
            atomic_compare_exchange_strong(&gpu->users[at].pid, &user, pid)) {
            gpu->users[at].bytes = (uint64_t)bytes;
            return true;
        }
    }
    abort();
}

static struct block *add_block(struct block block)
{
    pthread_mutex_lock(&mutex);
    size_t at = 0;
    while (at < block_count && blocks[at].is_used) {
        at++;
    }
    if (at == MAX_BLOCKS) {
        abort();
    }
    block_count += at == block_count;
    blocks[at] = block;
    blocks[at].is_used = true;
    pthread_mutex_unlock(&mutex);
    return &blocks[at];
}

static struct block *block_at(CUdeviceptr address)
{
    struct block *found = NULL;
    pthread_mutex_lock(&mutex);
    for (size_t at = 0; !found && at < block_count; at++) {
        bool contains = blocks[at].address && address - blocks[at].address < blocks[at].bytes;
        found = blocks[at].is_used && contains ? &blocks[at] : NULL;
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

static void end_block(struct block *block)
{
    struct block ended = *block;
    pthread_mutex_lock(&mutex);
    block->is_used = false;
    pthread_mutex_unlock(&mutex);
    charge(ended.device, -(int64_t)ended.bytes);
    if (ended.address && !ended.physical) {
        munmap((void *)ended.address, ended.bytes);
    }
}

static CUdeviceptr reserve(size_t bytes)
{
    return (CUdeviceptr)simulated_map(NULL, bytes, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, int device, CUcontext context)
{
    if (!address || !bytes) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (!current) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (!charge(device, (int64_t)bytes)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    /* The real driver gets pinned memory from libc too. */
    *address = device == HOST ? (CUdeviceptr)mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                                  MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                              : reserve(bytes);
    add_block(
        (struct block){.address = *address, .bytes = bytes, .device = device, .context = context});
    return CUDA_SUCCESS;
}

static int current_device(void)
{
    return current ? current->device : HOST;
}

CUresult cuInit(unsigned flags)
{
    (void)flags;
    if (simulation) {
        return CUDA_SUCCESS;
    }
    if (!(simulation = simulation_open())) {
        return CUDA_ERROR_NO_DEVICE;
    }
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    while (list ? *list : visible_count < (int)simulation->gpu_count) {
        visible[visible_count] = list ? (int)strtol(list, &list, 10) : visible_count;
        primaries[visible_count].device = default_pools[visible_count].device = visible_count;
        visible_count++;
        list += list && *list == ',';
    }
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    for (size_t at = 0; simulation && at < sizeof uuid->bytes; at++) {
        uuid->bytes[at] = (char)simulated_uuid_byte((size_t)visible[device], at);
    }
    return simulation ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static void open_context(CUcontext context)
{
    if (!context->references++) {
        charge(context->device, (int64_t)gpu_of(context->device)->context_bytes);
    }
}

static CUresult end_context(CUcontext context)
{
    for (size_t at = 0; at < block_count; at++) {
        if (blocks[at].is_used && blocks[at].context == context) {
            end_block(&blocks[at]);
        }
    }
    charge(context->device, -(int64_t)gpu_of(context->device)->context_bytes);
    context->references = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    open_context(*context = &primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return --primaries[device].references ? CUDA_SUCCESS : end_context(&primaries[device]);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return end_context(&primaries[device]);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = primaries[device].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *options, unsigned flags,
                     CUdevice device)
{
    (void)options, (void)flags;
    *context = current = calloc(1, sizeof *current);
    current->device = device;
    open_context(current);
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context)
{
    current = current == context ? NULL : current;
    return end_context(context);
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current;
    return simulation ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    if (!simulation) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    *device = current_device();
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    if (!current) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *total_bytes = gpu_of(current->device)->total_bytes;
    *free_bytes = *total_bytes - simulated_used_bytes(gpu_of(current->device));
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    return allocate(address, bytes, current_device(), current);
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                         unsigned item_bytes)
{
    (void)item_bytes;
    *pitch = (width + PITCH_BYTES - 1) / PITCH_BYTES * PITCH_BYTES;
    return allocate(address, *pitch * height, current_device(), current);
}

/* Nothing runs on the device, so its pages never move there. */
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags)
{
    (void)flags;
    return allocate(address, bytes, MANAGED, current);
}

CUresult cuMemAllocHost(void **address, size_t bytes)
{
    return allocate((CUdeviceptr *)address, bytes, HOST, current);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    (void)flags;
    return allocate((CUdeviceptr *)address, bytes, HOST, current);
}

CUresult cuMemFree(CUdeviceptr address)
{
    struct block *block = block_at(address);
    if (!block || block->address != address || block->physical) {
        return address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    }
    end_block(block);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address)
{
    return cuMemFree((CUdeviceptr)address);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    *pool = &default_pools[device];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    *pool = malloc(sizeof **pool);
    (*pool)->device =
        properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? properties->location.id : HOST;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    (void)stream;
    return allocate(address, bytes, pool->device, NULL);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    (void)stream;
    return allocate(address, bytes, current_device(), NULL);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    (void)stream;
    return cuMemFree(address);
}

/* So that a test can tell which of the two a hook went on to. */
int simulated_per_thread_calls;

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    simulated_per_thread_calls++;
    return cuMemAllocAsync(address, bytes, stream);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)properties, (void)option;
    *granularity = GRANULE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment,
                             CUdeviceptr wanted, unsigned long long flags)
{
    (void)alignment, (void)wanted, (void)flags;
    *address = reserve(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    syscall(SYS_munmap, address, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    (void)flags;
    int device =
        properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? properties->location.id : HOST;
    if (!charge(device, (int64_t)bytes)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle =
        (uintptr_t)add_block((struct block){.bytes = bytes, .device = device, .references = 1});
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct block *physical = (struct block *)handle;
    if (!--physical->references) {
        end_block(physical);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    (void)offset, (void)flags;
    struct block *physical = (struct block *)handle;
    physical->references++;
    add_block(
        (struct block){.address = address, .bytes = bytes, .device = HOST, .physical = physical});
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    for (CUdeviceptr end = address + bytes; address < end;) {
        struct block *mapping = block_at(address);
        if (!mapping || !mapping->physical) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        address += mapping->bytes;
        cuMemRelease((uintptr_t)mapping->physical);
        end_block(mapping);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    struct block *physical = block_at((CUdeviceptr)address)->physical;
    physical->references++;
    *handle = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                        size_t count)
{
    (void)address, (void)bytes, (void)access, (void)count;
    return CUDA_SUCCESS;
}

/* Stands for every function that is not simulated. */
static CUresult unsupported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* What a driver of the future might give for cuMemAllocPitch. */
static CUresult with_other_parameters(void)
{
    return CUDA_ERROR_UNKNOWN;
}

/* The name is taken before cuda.h's macros add a version to it, and the address after. */
#define ENTRY(name) {#name, (void *)name}

static const struct {
    const char *name;
    void *function;
} entry_points[] = {
    // clang-format off
    ENTRY(cuGetProcAddress), ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuDeviceGetCount),
    ENTRY(cuDeviceGet), ENTRY(cuDeviceGetAttribute), ENTRY(cuDevicePrimaryCtxRetain),
    ENTRY(cuDevicePrimaryCtxRelease), ENTRY(cuDevicePrimaryCtxReset),
    ENTRY(cuDevicePrimaryCtxGetState), ENTRY(cuCtxCreate), ENTRY(cuCtxDestroy),
    ENTRY(cuCtxSetCurrent), ENTRY(cuCtxGetCurrent), ENTRY(cuCtxGetDevice), ENTRY(cuMemGetInfo),
    ENTRY(cuMemAlloc), ENTRY(cuMemAllocPitch), ENTRY(cuMemAllocManaged), ENTRY(cuMemAllocHost),
    ENTRY(cuMemHostAlloc), ENTRY(cuMemFree), ENTRY(cuMemFreeHost), ENTRY(cuDeviceGetDefaultMemPool),
    ENTRY(cuMemPoolCreate), ENTRY(cuMemAllocFromPoolAsync), ENTRY(cuMemAllocAsync),
    ENTRY(cuMemFreeAsync), ENTRY(cuMemGetAllocationGranularity), ENTRY(cuMemAddressReserve),
    ENTRY(cuMemAddressFree), ENTRY(cuMemCreate), ENTRY(cuMemRelease), ENTRY(cuMemMap),
    ENTRY(cuMemUnmap), ENTRY(cuMemRetainAllocationHandle), ENTRY(cuMemSetAccess),
    // clang-format on
};

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    *function = (void *)unsupported;
    for (size_t at = 0; at < sizeof entry_points / sizeof *entry_points; at++) {
        if (strcmp(name, entry_points[at].name) == 0) {
            *function = entry_points[at].function;
        }
    }
    if (*function == (void *)cuMemAllocAsync &&
        flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
        *function = (void *)cuMemAllocAsync_ptsz;
    }
    if (*function == (void *)cuMemAllocPitch && version >= 99000) {
        *function = (void *)with_other_parameters;
    }
    if (status) {
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    }
    return CUDA_SUCCESS;
}
