/*
 * The few parts of NVIDIA's management library that are used. Its headers are not needed to build;
 * tests/test_cuda_interfaces.py checks these against them.
 */
#ifndef MEMTALLY_WATCH_NVML_API_H
#define MEMTALLY_WATCH_NVML_API_H

#include <stdint.h>

enum { NVML_OK = 0 };

/* nvmlMemory_v2_t */
struct nvml_memory {
    unsigned version;
    uint64_t total_bytes;
    uint64_t reserved_bytes;
    uint64_t free_bytes;
    uint64_t used_bytes;
};

#define NVML_MEMORY_VERSION ((unsigned)sizeof(struct nvml_memory) | 2U << 24)

/* nvmlProcessInfo_v2_t */
struct nvml_process {
    unsigned pid;
    uint64_t used_bytes; /* all ones where the driver does not say */
    unsigned instances[2];
};

/* X(job, parameters, exported name). Each returns an nvmlReturn_t. */
// clang-format off
#define NVML_FUNCTIONS(X)                                                                          \
    X(start, (void), nvmlInit_v2)                                                                  \
    X(find, (const char *uuid, void **device), nvmlDeviceGetHandleByUUID)                          \
    X(index_of, (void *device, unsigned *index), nvmlDeviceGetIndex)                               \
    X(memory_of, (void *device, struct nvml_memory *memory), nvmlDeviceGetMemoryInfo_v2)           \
    X(processes_of, (void *device, unsigned *count, struct nvml_process *processes),               \
      nvmlDeviceGetComputeRunningProcesses_v3)
// clang-format on

#endif
