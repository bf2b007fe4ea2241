// Compiles only if memtally's declarations are called as NVIDIA's are.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvml.h>

#include <cstddef>
#include <type_traits>

#include "capture/cuda/api.h"
#include "watch/nvml_api.h"

// What the calling convention makes of a parameter: its size and, for a result, that of its target.
template <class Ours, class Theirs> constexpr bool same_parameter()
{
    using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    if constexpr (std::is_pointer_v<Ours> && std::is_scalar_v<Target> &&
                  sizeof(Ours) == sizeof(Theirs)) {
        using TheirTarget = std::remove_pointer_t<Theirs>;
        return std::is_class_v<TheirTarget> || sizeof(Target) == sizeof(TheirTarget);
    }
    return sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs> &&
           !std::is_class_v<Theirs>;
}

template <class Result, class... Ours, class... Theirs>
constexpr bool same_call(int (*)(Ours...), Result (*)(Theirs...))
{
    return sizeof(Result) == sizeof(int) && (same_parameter<Ours, Theirs>() && ...);
}

#define SAME_CALL(parameters, type)                                                                \
    static_assert(same_call((int(*) parameters) nullptr, (type) nullptr), #type);

// These two are declared only for the driver's own build.
typedef PFN_cuDevicePrimaryCtxReset_v11000 PFN_cuDevicePrimaryCtxReset_v7000;
typedef PFN_cuDevicePrimaryCtxRelease_v11000 PFN_cuDevicePrimaryCtxRelease_v7000;

#define CHECK_HOOK(job, parameters, arguments, exported, name, version)                            \
    SAME_CALL(parameters, PFN_##name##_v##version)
#define CHECK_FUNCTION(job, parameters, name) SAME_CALL(parameters, decltype(&name))
CUDA_HOOKS(CHECK_HOOK)
CUDA_QUERIES(CHECK_FUNCTION)
NVML_FUNCTIONS(CHECK_FUNCTION)

#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                    \
                  sizeof(ours::our_field) == sizeof(theirs::their_field));

SAME_FIELD(cuda_location, type, CUmemLocation, type)
SAME_FIELD(cuda_location, id, CUmemLocation, id)
SAME_FIELD(cuda_properties, location, CUmemAllocationProp, location)
SAME_FIELD(cuda_properties, location, CUmemPoolProps, location)
SAME_FIELD(cuda_properties, type, CUmemPoolProps, allocType)
SAME_FIELD(nvml_memory, free_bytes, nvmlMemory_v2_t, free)
SAME_FIELD(nvml_memory, used_bytes, nvmlMemory_v2_t, used)
SAME_FIELD(nvml_process, pid, nvmlProcessInfo_t, pid)
SAME_FIELD(nvml_process, used_bytes, nvmlProcessInfo_t, usedGpuMemory)

static_assert(sizeof(nvml_process) == sizeof(nvmlProcessInfo_t));
static_assert(NVML_MEMORY_VERSION == nvmlMemory_v2);
static_assert(+NVML_OK == +NVML_SUCCESS && NVML_VALUE_NOT_AVAILABLE == -1);
static_assert(+CUDA_OK == +CUDA_SUCCESS && +CUDA_OUT_OF_MEMORY == +CUDA_ERROR_OUT_OF_MEMORY);
static_assert(+CUDA_NO_CONTEXT == +CUDA_ERROR_INVALID_CONTEXT);
static_assert(+CUDA_ON_DEVICE == +CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(+CUDA_TYPE_MANAGED == +CU_MEM_ALLOCATION_TYPE_MANAGED);
static_assert(CUDA_UUID_BYTES == sizeof(CUuuid));
