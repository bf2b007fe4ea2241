/* Where each GPU's memory is, and why an allocation on one failed. */
#ifndef MEMTALLY_ANALYSIS_GPU_H
#define MEMTALLY_ANALYSIS_GPU_H

#include "analysis/analysis.h"

enum gpu_part {
    GPU_PART_LIVE,
    GPU_PART_ROUNDING,
    GPU_PART_CACHED,
    GPU_PART_OUTSIDE_POOL,
    GPU_PART_REST_OF_JOB,
    GPU_PART_OTHER_PROCESSES,
    /* The three parts before it together, where the driver does not say whose memory is whose. */
    GPU_PART_UNATTRIBUTED,
    GPU_PART_COUNT,
};

enum gpu_cause {
    GPU_CAUSE_LIVE_ARRAYS,
    GPU_CAUSE_FRAGMENTATION,
    GPU_CAUSE_OTHER_PROCESSES,
    GPU_CAUSE_OUTSIDE_POOL,
    GPU_CAUSE_REQUEST_TOO_LARGE,
    GPU_CAUSE_UNKNOWN,
};

/* One GPU as one process sees it, at one moment. */
struct gpu_breakdown {
    /* The driver's figures for the whole device. The parts that are known sum to `used_bytes`. */
    uint64_t total_bytes;
    uint64_t used_bytes;
    /* The shares of this process and of the whole run. */
    uint64_t process_bytes;
    uint64_t job_bytes;
    uint64_t parts[GPU_PART_COUNT];
    /* What the process has had from the driver outside the pool. Its rows list it. */
    uint64_t driver_bytes;
    uint64_t largest_hole_bytes;
};

struct gpu_pin {
    struct analysis_place place;
    /* The free bytes of each segment, shared out among the arrays in it. */
    uint64_t pinned_bytes;
    uint64_t array_bytes;
    uint64_t array_count;
};

struct gpu_failure {
    uint64_t request_bytes;
    struct gpu_breakdown breakdown;
    enum gpu_cause cause;
    char *explanation;
    /* The lines whose arrays keep free memory from going back to the driver, worst first. */
    struct gpu_pin *pins;
    size_t pin_count;
};

/* A device's ledgers. One that it lacks is -1. */
struct gpu_ledgers {
    int arrays;
    int pool;
    int driver;
};

struct gpu {
    const char *device;
    /* NULL if the driver did not say. */
    const uint8_t *uuid;
    /* As nvidia-smi numbers it. */
    uint64_t index;
    struct gpu_breakdown breakdown;
    /* NULL unless the process's last failure was on this GPU. */
    struct gpu_failure *failure;
    struct gpu_ledgers ledgers;
};

/* ---- gpu.c ---- */

/*
 * Needs the process's list and names. Then takes from each segment in the list the bytes of the
 * arrays inside it.
 */
void gpus_analyse(struct analysis_process *process);
void gpus_free(struct analysis_process *process);
/* The failure of a process that failed on a GPU, or NULL. */
const struct gpu_failure *gpus_failure(const struct analysis_process *process);
const char *gpu_part_name(enum gpu_part part);
const char *gpu_cause_name(enum gpu_cause cause);

#endif
