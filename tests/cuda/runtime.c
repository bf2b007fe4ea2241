/*
 * The part of cudart that PyTorch needs in order to allocate, over the simulated driver. Loaded
 * first, it hides those functions of the real cudart, which needs the driver's private tables. It
 * finds the driver as cudart does: by dlopen, dlsym and cuGetProcAddress.
 */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "simulation.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static __typeof__(cuGetProcAddress) *find;
static CUcontext contexts[SIMULATED_GPUS];
static _Atomic uintptr_t handles = 0x1000;
static _Atomic(cudaStream_t) capturing_stream;
static _Thread_local int device;
static _Thread_local cudaError_t last_error;

static void *entry_point(const char *name)
{
    void *function;
    find(name, &function, CUDA_VERSION, 0, NULL);
    return function;
}

#define DRIVER(name) ((__typeof__(name) *)(start(), entry_point(#name)))

static void load_driver(void)
{
    find = (__typeof__(find))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    find = (__typeof__(find))entry_point("cuGetProcAddress");
    ((__typeof__(cuInit) *)entry_point("cuInit"))(0);
}

static void start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
}

static void enter_context(void)
{
    if (!contexts[device]) {
        DRIVER(cuDevicePrimaryCtxRetain)(&contexts[device], device);
    }
    DRIVER(cuCtxSetCurrent)(contexts[device]);
}

/* The two number their errors alike. */
static cudaError_t checked(CUresult result)
{
    return result ? last_error = (cudaError_t)result : cudaSuccess;
}

#define IN_CONTEXT(name, ...)                                                                      \
    (enter_context(), checked(((__typeof__(name) *)entry_point(#name))(__VA_ARGS__)))

// clang-format off
cudaError_t cudaGetDeviceCount(int *count) { return checked(DRIVER(cuDeviceGetCount)(count)); }
cudaError_t cudaDriverGetVersion(int *version) GIVES(*version = CUDA_VERSION)
cudaError_t cudaRuntimeGetVersion(int *version) GIVES(*version = CUDA_VERSION)
cudaError_t cudaGetDevice(int *current) GIVES(*current = device)
cudaError_t cudaSetDevice(int wanted) GIVES(device = wanted; enter_context())
cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaMalloc(void **address, size_t bytes)
    { return IN_CONTEXT(cuMemAlloc, (CUdeviceptr *)address, bytes); }
cudaError_t cudaFree(void *address)
    { return IN_CONTEXT(cuMemFree, (CUdeviceptr)address); }
cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t stream)
    { return IN_CONTEXT(cuMemAllocAsync, (CUdeviceptr *)address, bytes, stream); }
cudaError_t cudaFreeAsync(void *address, cudaStream_t stream)
    { return IN_CONTEXT(cuMemFreeAsync, (CUdeviceptr)address, stream); }
cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags)
    { return IN_CONTEXT(cuMemHostAlloc, address, bytes, flags); }
cudaError_t cudaFreeHost(void *address) { return IN_CONTEXT(cuMemFreeHost, address); }
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
    { return IN_CONTEXT(cuMemGetInfo, free_bytes, total_bytes); }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int of)
    { return checked(DRIVER(cuDeviceGetDefaultMemPool)(pool, of)); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value)
    DOES_NOTHING
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value)
    DOES_NOTHING
cudaError_t cudaDeviceGetGraphMemAttribute(int of, enum cudaGraphMemAttributeType which,
                                           void *value) DOES_NOTHING
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) GIVES(memmove(to, from, bytes))
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) DOES_NOTHING
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address)
    GIVES(memset(attributes, 0, sizeof *attributes))
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int of)
    GIVES(*value = which == cudaDevAttrMaxSharedMemoryPerBlockOptin ? 1 << 17 : 32)
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
    GIVES(*attributes = (struct cudaFuncAttributes){.binaryVersion = 90})
cudaError_t cudaDeviceSynchronize(void) DOES_NOTHING
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) GIVES(*least = 0; *most = -1)
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
    GIVES(*stream = (cudaStream_t)(handles += 256))
cudaError_t cudaStreamSynchronize(cudaStream_t stream) DOES_NOTHING
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) DOES_NOTHING
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
    GIVES(*event = (cudaEvent_t)(handles += 256))
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) DOES_NOTHING
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
    DOES_NOTHING
cudaError_t cudaEventQuery(cudaEvent_t event) DOES_NOTHING
cudaError_t cudaEventSynchronize(cudaEvent_t event) DOES_NOTHING
cudaError_t cudaEventDestroy(cudaEvent_t event) DOES_NOTHING
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) DOES_NOTHING
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *settings, const void *kernel,
                                void **arguments) DOES_NOTHING
cudaError_t __cudaGetKernel(void **kernel, const void *function) GIVES(*kernel = &handles)
cudaError_t __cudaLaunchKernel(void) DOES_NOTHING
cudaError_t __cudaPushCallConfiguration(void) DOES_NOTHING
cudaError_t __cudaPopCallConfiguration(void) DOES_NOTHING
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) DOES_NOTHING
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
    GIVES(capturing_stream = stream)
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
    GIVES(capturing_stream = NULL; *graph = (cudaGraph_t)(handles += 256))
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
    GIVES(*status = stream && stream == capturing_stream)
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
    GIVES(*count = 1)
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph,
                                          unsigned long long flags)
    GIVES(*ready = (cudaGraphExec_t)(handles += 256))
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) DOES_NOTHING
cudaError_t cudaGraphDestroy(cudaGraph_t graph) DOES_NOTHING
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) DOES_NOTHING
cudaError_t cudaGetLastError(void)
    { cudaError_t error = last_error; last_error = cudaSuccess; return error; }
// clang-format on

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count)
{
    if (id) {
        *id = 1;
    }
    if (graph) {
        *graph = (cudaGraph_t)&handles;
    }
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int of)
{
    *properties = (struct cudaDeviceProp){
        .name = "Simulated GPU",
        .totalGlobalMem = simulation_open()->gpus[0].total_bytes,
        .major = 9,
        .warpSize = 32,
        .multiProcessorCount = 8,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .sharedMemPerBlock = 49152,
        .sharedMemPerBlockOptin = 1 << 17,
    };
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    enter_context();
    return checked(find(name, function, (int)version, flags, (void *)status));
}
