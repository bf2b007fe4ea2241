/*
 * The simulated machine's GPUs, in a file that the simulated driver and NVML of every process map.
 * SIMULATED_GPUS names the file, which tests/cuda_support.py writes.
 */
#ifndef MEMTALLY_TESTS_CUDA_SIMULATION_H
#define MEMTALLY_TESTS_CUDA_SIMULATION_H

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SIMULATED_GPUS = 4, SIMULATED_USERS = 16 };

struct simulated_gpu {
    uint64_t total_bytes;
    /* What a context costs, and what a process of some other job holds. */
    uint64_t context_bytes;
    uint64_t foreign_bytes;
    struct {
        _Atomic uint64_t pid;
        _Atomic uint64_t bytes;
    } users[SIMULATED_USERS];
};

struct simulation {
    uint64_t gpu_count;
    /* Added to the pids that NVML lists, as if they were a container host's. */
    uint64_t pid_offset;
    _Atomic uint64_t nvml_readings;
    struct simulated_gpu gpus[SIMULATED_GPUS];
};

/* Bodies for functions that succeed. */
#define GIVES(assignment)                                                                          \
    {                                                                                              \
        assignment;                                                                                \
        return 0;                                                                                  \
    }
#define DOES_NOTHING GIVES()

/* By system call, since a real driver's device memory is no mapping of the program's either. */
static inline void *simulated_map(void *address, size_t bytes, int protection, int flags, int file)
{
    return (void *)syscall(SYS_mmap, address, bytes, protection, flags, file, 0L);
}

static inline struct simulation *simulation_open(void)
{
    const char *path = getenv("SIMULATED_GPUS");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) {
        return NULL;
    }
    void *memory =
        simulated_map(NULL, sizeof(struct simulation), PROT_READ | PROT_WRITE, MAP_SHARED, file);
    close(file);
    return memory;
}

static inline bool simulated_is_alive(uint64_t pid)
{
    return pid && kill((pid_t)pid, 0) == 0;
}

static inline uint64_t simulated_used_bytes(const struct simulated_gpu *gpu)
{
    uint64_t bytes = gpu->foreign_bytes;
    for (size_t at = 0; at < SIMULATED_USERS; at++) {
        bytes += simulated_is_alive(gpu->users[at].pid) ? gpu->users[at].bytes : 0;
    }
    return bytes;
}

/* GPU n has the UUID GPU-n0n1n2n3-n4n5-..., counting n from 1. */
static inline unsigned char simulated_uuid_byte(size_t gpu, size_t at)
{
    return (unsigned char)((gpu + 1) * 16 + at);
}

#endif
