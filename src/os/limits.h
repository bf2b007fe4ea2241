/*
 * How much more memory this process can take. Each platform implements it in its own folder.
 *
 * It is thread-safe, calls no malloc and keeps no descriptor. It may change errno.
 */
#ifndef MEMTALLY_OS_LIMITS_H
#define MEMTALLY_OS_LIMITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "record/format.h"

/* Run files store these numbers. */
enum os_limit_kind {
    OS_LIMIT_UNKNOWN = 0,
    OS_LIMIT_MACHINE = 1,
    OS_LIMIT_CGROUP_V1 = 2,
    OS_LIMIT_CGROUP_V2 = 3,
    OS_LIMIT_ADDRESS_SPACE = 4,
    OS_LIMIT_DATA = 5,
    /* The machine refuses to promise more than it has: vm.overcommit_memory is 2. */
    OS_LIMIT_COMMIT = 6,
    /* What the system allows one app, as on iOS. */
    OS_LIMIT_APP = 7,
    /* A GPU that the process uses; see process_set_device_limit. */
    OS_LIMIT_GPU = 8,
};

enum { OS_LIMIT_WHERE_BYTES = 256 };

/* The limit with the least room. With OS_LIMIT_UNKNOWN, both figures are FORMAT_UNKNOWN. */
struct os_remaining {
    /* Cache that the kernel can reclaim counts as free. Swap does not. */
    uint64_t bytes;
    uint64_t limit_bytes;
    enum os_limit_kind kind;
    /* The cgroup is unreadable: `bytes` is only an upper bound, and users are told "unknown". */
    bool partial;
    /* Where the limit is set: "/sys/fs/cgroup/job/memory.max", "ulimit -v". */
    char where[OS_LIMIT_WHERE_BYTES];
};

/* Unless `thorough`, it may overlook a limit that was first set in the last second. */
void os_remaining_memory(struct os_remaining *remaining, bool thorough);

/* Tightens `remaining` by `ulimit -v` and `ulimit -d`, where the platform enforces them. */
void os_add_process_limits(struct os_remaining *remaining);

/* Where one of those two is set; NULL for any other kind. */
static inline const char *os_process_limit_where(uint32_t kind)
{
    return kind == OS_LIMIT_ADDRESS_SPACE ? "ulimit -v"
           : kind == OS_LIMIT_DATA        ? "ulimit -d"
                                          : NULL;
}

/* For os_memory_is_steady. All zeros stands for no reading. */
struct os_memory_trace {
    uint64_t expires_ns;
    uint64_t free_bytes;
    uint64_t faults;
    uint64_t cgroup_bytes;
    uint64_t cgroup_hits;
};

/*
 * Whether remaining and resident memory are still within a few MiB of what they were at `trace`, at
 * a fraction of the cost of reading them. If not, or if it cannot tell, it moves `trace` to now.
 */
bool os_memory_is_steady(struct os_memory_trace *trace);

/* The name that users see, in JSON and in the bindings. */
static inline const char *os_limit_name(uint32_t kind)
{
    static const char *const names[] = {"unknown",   "machine",       "cgroup_v1",
                                        "cgroup_v2", "address_space", "data",
                                        "commit",    "app",           "gpu"};
    return names[kind < sizeof names / sizeof *names ? kind : OS_LIMIT_UNKNOWN];
}

#endif
