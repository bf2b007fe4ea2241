/* A simulated libnvidia-ml.so.1, compiled against NVIDIA's nvml.h. */
#include <nvml.h>
#include <stdio.h>
#include <string.h>

#include "simulation.h"

enum { RESERVED_BYTES = 7 << 20, FOREIGN_PID = 1 << 30 };

static struct simulation *simulation;

nvmlReturn_t nvmlInit_v2(void)
{
    while (getenv("SIMULATED_NVML_HANGS")) {
        pause();
    }
    if (getenv("SIMULATED_NVML_CRASHES")) {
        syscall(SYS_kill, getpid(), SIGKILL);
    }
    simulation = getenv("SIMULATED_NVML_FAILS") ? NULL : simulation_open();
    return simulation ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    for (size_t gpu = 0; gpu < simulation->gpu_count; gpu++) {
        char own[] = "GPU-?0?1?2?3-?4?5-?6?7-?8?9-?a?b?c?d?e?f";
        for (char *mark; (mark = strchr(own, '?'));) {
            *mark = (char)('1' + gpu);
        }
        if (strcmp(uuid, own) == 0) {
            *device = (nvmlDevice_t)&simulation->gpus[gpu];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    *index = (unsigned)((struct simulated_gpu *)device - simulation->gpus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    const struct simulated_gpu *gpu = (struct simulated_gpu *)device;
    if (memory->version != nvmlMemory_v2) {
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    }
    memory->total = gpu->total_bytes + RESERVED_BYTES;
    memory->reserved = RESERVED_BYTES;
    memory->used = simulated_used_bytes(gpu);
    memory->free = gpu->total_bytes - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes)
{
    const struct simulated_gpu *gpu = (struct simulated_gpu *)device;
    if (*count <= SIMULATED_USERS) {
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    *count = 0;
    if (gpu->foreign_bytes) {
        processes[(*count)++] = (nvmlProcessInfo_t){FOREIGN_PID, gpu->foreign_bytes};
    }
    for (size_t at = 0; at < SIMULATED_USERS; at++) {
        if (simulated_is_alive(gpu->users[at].pid)) {
            processes[(*count)++] = (nvmlProcessInfo_t){
                (unsigned)(gpu->users[at].pid + simulation->pid_offset), gpu->users[at].bytes};
        }
    }
    simulation->nvml_readings++;
    return NVML_SUCCESS;
}

/* PyTorch calls these to word its errors and to look for NVLink. They leave their results be. */
#define SUCCEEDS(name)                                                                             \
    __asm__(".globl " #name "\n.type " #name ", %function\n.set " #name ", simulated_success")

nvmlReturn_t simulated_success(void)
{
    return NVML_SUCCESS;
}

SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2);
SUCCEEDS(nvmlDeviceGetNvLinkRemoteDeviceType);
SUCCEEDS(nvmlDeviceGetNvLinkRemotePciInfo_v2);
SUCCEEDS(nvmlSystemGetCudaDriverVersion_v2);
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV);

#undef nvmlDeviceGetComputeRunningProcesses
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, void *list)
{
    (void)device, (void)list;
    *count = 0;
    return NVML_SUCCESS;
}
