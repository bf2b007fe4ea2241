/* Figures that span devices, processes or groups. */
#include <string.h>

#include "analysis/dictionary.h"
#include "analysis/gpu.h"
#include "analysis/internal.h"
#include "watch/parts.h"

static uint64_t room_in_pool(const struct analysis_device *device)
{
    return device->pool.limit_bytes == FORMAT_UNKNOWN || device->array_bytes == FORMAT_UNKNOWN
               ? FORMAT_UNKNOWN
               : bytes_over(device->pool.limit_bytes, device->array_bytes);
}

/* What the pool has cached is free to this process, though the driver counts it as used. */
static uint64_t room_on_gpu(const struct analysis_process *process, const char *device)
{
    for (size_t at = 0; at < process->gpu_count; at++) {
        const struct gpu_breakdown *breakdown = &process->gpus[at].breakdown;
        if (strcmp(process->gpus[at].device, device) == 0 &&
            breakdown->used_bytes != FORMAT_UNKNOWN) {
            return bytes_over(breakdown->total_bytes, breakdown->used_bytes) +
                   bytes_max_known(breakdown->parts[GPU_PART_CACHED], 0);
        }
    }
    return FORMAT_UNKNOWN;
}

static void find_room(struct analysis_process *process)
{
    for (size_t at = 0; at < process->device_count; at++) {
        struct analysis_device *device = &process->devices[at];
        device->room_bytes = bytes_min(room_in_pool(device), room_on_gpu(process, device->name));
    }
    for (size_t at = 0; at < process->guest_count; at++) {
        find_room(&process->guests[at]);
    }
}

static void total_peaks(struct analysis *analysis, struct analysis_process *process)
{
    for (size_t at = 0; at < process->device_count; at++) {
        const struct analysis_device *device = &process->devices[at];
        uint64_t peak = device->peak_array_bytes;
        if (peak == FORMAT_UNKNOWN) {
            continue;
        }
        process->summed_peak_bytes += peak;
        if (!analysis->highest_device || peak > analysis->highest_device->peak_array_bytes) {
            analysis->highest_device = device;
        }
    }
}

/* Processes may share a GPU, and each may call it by another name. */
static uint64_t gpu_capacity(const struct analysis *analysis)
{
    struct dictionary seen = {0};
    uint64_t bytes = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        for (size_t index = 0; index < process->gpu_count; index++) {
            const struct gpu *gpu = &process->gpus[index];
            size_t known = seen.count;
            if (gpu->uuid && gpu->breakdown.total_bytes != FORMAT_UNKNOWN &&
                dictionary_add(&seen, gpu->uuid, FORMAT_UUID_BYTES) == known) {
                bytes += gpu->breakdown.total_bytes;
            }
        }
    }
    dictionary_free(&seen);
    return bytes ? bytes : FORMAT_UNKNOWN;
}

void totals_finish(struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        find_room(&analysis->processes[at]);
        total_peaks(analysis, &analysis->processes[at]);
    }
    analysis->gpu_capacity_bytes = gpu_capacity(analysis);
}

uint64_t analysis_room_on(const struct analysis_process *process, const char *device)
{
    for (size_t at = 0; at < process->device_count; at++) {
        if (strcmp(process->devices[at].name, device) == 0) {
            return process->devices[at].room_bytes;
        }
    }
    return room_on_gpu(process, device);
}

uint64_t analysis_bytes_from(const struct analysis *analysis, size_t first_group)
{
    uint64_t bytes = 0;
    for (size_t at = first_group; at < analysis->group_count; at++) {
        bytes += analysis->groups[at].bytes;
    }
    return bytes;
}
