/* Readings from NVIDIA's management library, which is loaded at run time. */
#ifndef MEMTALLY_WATCH_NVML_H
#define MEMTALLY_WATCH_NVML_H

#include <stdbool.h>
#include <sys/types.h>

#include "record/format.h"
#include "watch/nvml_api.h"

enum { NVML_MAX_GPUS = 64, NVML_MAX_PROCESSES = 256 };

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
 * NVML can take seconds, hang with its GPU or crash, and none of that may change how a run ends.
 * So a child process does the reading. Ask again only once nvml_answered has returned true.
 */
void nvml_ask(const struct nvml_gpu *gpus, size_t count);
/* Updates the GPUs, and gives how long that took. If the child has died, nothing is known. */
bool nvml_answered(struct nvml_gpu *gpus, size_t count, int wait_ms, uint64_t *cost_ns);
/* The child, which is no part of the run. It is not positive until there is one. */
pid_t nvml_reader(void);

#endif
