/* What the simulated driver says of its devices, and the streams and copies that XLA needs. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "simulation.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static _Atomic uintptr_t handles = 0x1000;

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        *value = 1;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = 9;
        break;
    default:
        *value = 0;
    }
    return CUDA_SUCCESS;
}

// clang-format off
CUresult cuDeviceGetName(char *name, int room, CUdevice device)
    GIVES(snprintf(name, room, "Simulated GPU"))
CUresult cuDeviceGetPCIBusId(char *text, int room, CUdevice device)
    GIVES(snprintf(text, room, "0000:%02x:00.0", device))
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
    GIVES(*bytes = simulation_open()->gpus[0].total_bytes)
CUresult cuStreamCreate(CUstream *stream, unsigned flags) GIVES(*stream = (CUstream)(handles += 256))
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
    GIVES(*stream = (CUstream)(handles += 256))
CUresult cuEventCreate(CUevent *event, unsigned flags) GIVES(*event = (CUevent)(handles += 256))
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) GIVES(function(data))
    CUresult cuEventRecord(CUevent event, CUstream stream) DOES_NOTHING
CUresult cuEventQuery(CUevent event) DOES_NOTHING
CUresult cuEventDestroy(CUevent event) DOES_NOTHING
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) DOES_NOTHING
CUresult cuStreamQuery(CUstream stream) DOES_NOTHING
CUresult cuStreamSynchronize(CUstream stream) DOES_NOTHING
CUresult cuStreamDestroy(CUstream stream) DOES_NOTHING
CUresult cuCtxSynchronize(void) DOES_NOTHING
CUresult cuCtxGetStreamPriorityRange(int *least, int *most) GIVES(*least = 0; *most = -1)
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
    DOES_NOTHING
    // clang-format on
