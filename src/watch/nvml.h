/* Readings from NVIDIA's management library, which is loaded at run time. */
#ifndef MEMTALLY_WATCH_NVML_H
#define MEMTALLY_WATCH_NVML_H

#include <stdbool.h>

#include "record/format.h"
#include "watch/nvml_api.h"

enum { NVML_MAX_PROCESSES = 256, NVML_UUID_TEXT_BYTES = 41 };

/* One GPU. The asker sets `uuid` and zeroes the rest once; each reading updates the rest. */
struct nvml_gpu {
    uint8_t uuid[FORMAT_UUID_BYTES];
    void *device;
    bool is_looked_up;
    uint32_t index;
    uint64_t total_bytes;
    uint64_t used_bytes;
    unsigned process_count;
    /* Some drivers of the 535 series write larger entries, so half of this is never offered. */
    struct nvml_process processes[2 * NVML_MAX_PROCESSES];
};

/*
 * NVML can take seconds, or hang with its GPU, so a thread of its own does the reading. Leave the
 * GPUs alone, and allocated, from nvml_ask until nvml_answered returns true.
 */
void nvml_ask(struct nvml_gpu *gpus, size_t count);
/* Waits at most `wait_ns`, and gives how long the reading took. */
bool nvml_answered(uint64_t wait_ns, uint64_t *cost_ns);

/* "GPU-6f1c...", or the same with "MIG". Returns `text`. */
const char *nvml_uuid_text(const char *prefix, const uint8_t uuid[FORMAT_UUID_BYTES],
                           char text[NVML_UUID_TEXT_BYTES]);

#endif
