/*
 * The run file: what the supervisor sees of a run from outside. docs/run-format.md has the prose.
 *
 * It is a header, whose size is fixed, and then up to WATCH_MAX_PROCESSES process entries. Fields
 * are little-endian and of fixed width. A figure that is not known is FORMAT_UNKNOWN, and text
 * ends in a zero byte. Times are CLOCK_MONOTONIC, as in the records of the same boot.
 *
 * Invariants, true after a kill at any instruction:
 *  - An array of two, `name[2]`, has a counter `name_turn`. Copy `name_turn & 1` is whole, and 0
 *    means that neither has been written.
 *  - An ending is whole once `how` is set, and a process entry while its `serial` is not 0.
 *  - An entry exists on disk before `process_count` includes it.
 *  - The supervisor lives as long as os_file_in_use says so. If it does not, and `ending.how` is
 *    WATCH_RUNNING, nobody saw the end.
 */
#ifndef MEMTALLY_WATCH_FORMAT_H
#define MEMTALLY_WATCH_FORMAT_H

#include "record/format.h"

#define WATCH_MAGIC "MEMTWTCH"
/* In the run's folder. A run that nobody supervised has none. */
#define WATCH_FILE_NAME "run.watch"

enum {
    WATCH_VERSION = 1,
    WATCH_HEADER_BYTES = 4 * FORMAT_BLOCK_BYTES,
    WATCH_PROCESS_BYTES = 20480,
    WATCH_MAX_PROCESSES = 1024,
    WATCH_TIMELINE_POINTS = 512,
    WATCH_RECENT_POINTS = 1024,
    WATCH_SERIES_POINTS = 64,
    WATCH_MAX_FILES = 12,
    WATCH_MAX_PROCESS_GPUS = 8,
    WATCH_REAPED_SLOTS = 1024,
    WATCH_FAULT_UNIT = 256,
    WATCH_RECORD_NAME_BYTES = 64,
};

enum watch_how {
    WATCH_RUNNING = 0,
    WATCH_EXITED = 1,
    WATCH_SIGNALLED = 2,
    /* It was seen to be gone, but not by its parent, so its status is unknown. */
    WATCH_GONE = 3,
};

/* What the kernel's log says of a process. Most containers and users may not read it. */
enum watch_log {
    WATCH_LOG_UNREADABLE = 0,
    WATCH_LOG_SILENT = 1,
    WATCH_LOG_OOM_KILLED = 2,
};

/* The tightest limit at one moment. */
struct watch_limit {
    uint64_t monotonic_ns;
    uint64_t remaining_bytes;
    uint64_t limit_bytes;
    uint32_t kind; /* enum os_limit_kind */
    /* Nonzero if the cgroup could not be read, so that a tighter limit may exist. */
    uint32_t partial;
    char where[256];
};

struct watch_ending {
    format_u32 how;
    uint32_t code; /* the exit status, or the signal */
    uint64_t monotonic_ns;
    /* The kernel's figure for this process or the largest child that it waited for. */
    uint64_t peak_resident_bytes;
    /* OOM kills that were counted between the last sight of the process in health and its end. */
    uint64_t cgroup_oom_kills;
    uint64_t system_oom_kills;
    uint32_t log; /* enum watch_log */
    uint32_t reserved_word;
    uint64_t tree_resident_bytes;
    /* The size of /dev/shm, and the least that was free in it just before the end. */
    uint64_t shm_bytes;
    uint64_t shm_free_bytes;
    uint64_t reserved[3];
    /* The tightest reading from just before the end. */
    struct watch_limit limit;
};

/* The whole tree at one moment. In the timeline: the moment of most memory in its interval. */
struct watch_point {
    uint64_t monotonic_ns;
    uint64_t resident_bytes;     /* pages that processes share count once */
    uint64_t array_bytes;        /* allocated in the machine's memory: `cpu` devices and `host` */
    uint64_t device_array_bytes; /* allocated on other devices; the most in the interval */
    uint64_t heap_bytes;         /* allocated in large heap blocks and anonymous mappings */
    uint64_t remaining_bytes;    /* the least in the interval */
    uint64_t gpu_bytes;          /* by the driver's count; the most in the interval */
    uint32_t process_count;
    uint32_t reserved;
};

/* Points in time order, at most one for each `interval_ns`, which doubles when they run out. */
struct watch_timeline {
    uint64_t interval_ns;
    format_u32 count;
    uint32_t reserved;
    struct watch_point points[WATCH_TIMELINE_POINTS];
};

/* One process at one moment. */
struct watch_sample {
    uint64_t monotonic_ns;
    uint64_t commit; /* of its record; 0 if it has none */
    struct format_resident resident;
    uint64_t swapped_bytes;
    /* Anonymous memory that no other process maps. It rises as a forked worker copies pages. */
    uint64_t private_bytes;
    /* Allocated, as in struct watch_point. */
    uint64_t array_bytes;
    uint64_t device_array_bytes;
    uint64_t heap_bytes;
    /* Of `array_bytes`, those in files or shared memory, and those inside `heap_bytes`. */
    uint64_t mapped_array_bytes;
    uint64_t nested_array_bytes;
    /* Parts of resident.anonymous_bytes, with no byte in both. */
    uint64_t resident_array_bytes;
    uint64_t resident_heap_bytes;
    /* How much of the rest may be freed memory, which can be used again without growing. */
    uint64_t reusable_bytes;
    /* Untouched bytes that stayed so while other memory grew, and are not expected to fill. */
    uint64_t idle_array_bytes;
    uint64_t idle_heap_bytes;
    /* Shared memory that it maps and that holds RAM, beyond resident.shared_bytes. */
    uint32_t untouched_shared_kib;
    /* Nonzero if many pages may have been copied unseen: `private_bytes` is only the least. */
    uint32_t private_is_stale;
};

/* The sample with the most resident memory in its interval. */
struct watch_series_point {
    uint64_t monotonic_ns;
    uint64_t commit;
    uint64_t resident_bytes;
    uint64_t anonymous_bytes;
    uint64_t private_bytes;
    uint64_t array_bytes;
    uint64_t device_array_bytes;
    uint64_t heap_bytes;
};

/* Thins out as struct watch_timeline does. */
struct watch_series {
    uint64_t interval_ns;
    format_u32 count;
    uint32_t reserved;
    struct watch_series_point points[WATCH_SERIES_POINTS];
};

struct watch_file {
    uint64_t mapped_bytes;
    uint64_t resident_bytes;
    char path[240]; /* its end, if it is longer */
};

/* The mapped files with the most resident bytes, largest first. */
struct watch_files {
    uint64_t monotonic_ns;
    uint64_t backed_bytes; /* all that was resident of files and shared memory then */
    uint32_t count;
    uint32_t reserved;
    struct watch_file files[WATCH_MAX_FILES];
};

/* A GPU by NVML's count. */
struct watch_gpu_reading {
    uint64_t monotonic_ns;
    uint64_t total_bytes; /* less what the driver keeps for itself */
    uint64_t used_bytes;
    /* Of `used_bytes`: the whole run's share, and this process's. */
    uint64_t run_bytes;
    uint64_t process_bytes;
    /* The total of the process's POOL and DRIVER ledgers on it, and its failure mark's event. */
    uint64_t recorded_bytes;
    uint64_t failure_event;
    uint64_t reserved;
};

/* One of the GPUs that a process uses. */
struct watch_gpu {
    uint8_t uuid[16]; /* as in its record; zeros in an unused element */
    uint32_t index;   /* as nvidia-smi numbers it, or UINT32_MAX */
    uint32_t reserved;
    format_u32 last_turn;
    format_u32 after_failure_turn;
    struct watch_gpu_reading last[2];
    struct watch_gpu_reading after_failure[2];
};

enum watch_process_flag {
    WATCH_PROCESS_COMMAND = 1,
    /* It is a copy of its parent, made without exec. */
    WATCH_PROCESS_FORKED = 2,
    /* The capture library is not in it. */
    WATCH_PROCESS_UNHOOKED = 4,
    /* The preloaded library cannot get into it. */
    WATCH_PROCESS_STATIC = 8,
    WATCH_PROCESS_PRIVILEGED = 16,
    /* The peak in its ending may be its parent's, which the kernel carries across exec. */
    WATCH_PROCESS_INHERITED_PEAK = 32,
};

struct watch_process {
    format_u64 serial; /* counts up from 1, in the order that processes were found */
    uint32_t pid;
    uint32_t parent_pid;
    uint64_t start_ticks; /* with the pid, as in struct format_identity */
    uint64_t first_seen_ns;
    format_u32 flags;
    format_u32 last_turn;
    format_u32 peak_turn;
    format_u32 before_failure_turn;
    format_u32 series_turn;
    format_u32 files_turn;
    char title[128];
    char record[WATCH_RECORD_NAME_BYTES]; /* its newest record's file name, or empty */
    struct watch_ending ending;
    /* The last sample before its end, or before its record's exit mark. */
    struct watch_sample last[2];
    struct watch_sample peak[2];
    struct watch_sample before_failure[2];
    struct watch_series series[2];
    struct watch_files files[2];
    struct watch_limit before_failure_limit;
    /* The largest of its children whose entries have been dropped. */
    uint64_t retired_peak_bytes;
    struct watch_gpu gpus[WATCH_MAX_PROCESS_GPUS];
};

/* Written by a parent in the run when it waits for a child, at index pid % WATCH_REAPED_SLOTS. */
struct watch_reaped {
    uint32_t pid;
    uint32_t parent_pid;
    uint32_t how;
    uint16_t code;
    uint16_t faults; /* in WATCH_FAULT_UNITs, wrapping round; known if the peak is */
    uint64_t monotonic_ns;
    uint64_t peak_resident_bytes;
};

enum watch_flag {
    /* The supervisor is not the command's parent: the process called start() by itself. */
    WATCH_ATTACHED = 1,
    /* Some processes found no entry. */
    WATCH_OVERFLOWED = 2,
};

struct watch_header {
    char magic[8];
    uint32_t version;
    format_u32 flags;
    /* The pid and title are the command's. The times are those of the run's start. */
    struct format_identity identity;
    /* The command's. */
    struct watch_ending ending;
    /* The time of the latest sample, and so roughly that of an end that nobody saw. */
    format_u64 heartbeat_ns;
    format_u32 process_count; /* entries, some of which may be unused */
    format_u32 limit_turn;
    format_u32 peak_turn;
    format_u32 timeline_turn;
    /* Finished processes whose entries and records were dropped, and the largest of them. */
    uint64_t retired_count;
    uint64_t retired_peak_bytes;
    /* All OOM kills since the run began, whoever the victims were. */
    uint64_t cgroup_oom_kills;
    uint64_t system_oom_kills;
    struct watch_limit limit[2];
    struct watch_point peak[2];
    struct watch_timeline timeline[2];
    /* A ring of every sample. Point `recent_count % WATCH_RECENT_POINTS` may be half-written. */
    format_u64 recent_count;
    struct watch_point recent[WATCH_RECENT_POINTS];
    struct watch_reaped reaped[WATCH_REAPED_SLOTS];
    /* Of the records that were dropped, those in which the observer had been at work. */
    uint64_t retired_with_events;
};

/* Entry n is at WATCH_HEADER_BYTES + n * WATCH_PROCESS_BYTES. The slack is zero, for later use. */
_Static_assert(sizeof(struct watch_header) <= WATCH_HEADER_BYTES, "the format is fixed");
_Static_assert(sizeof(struct watch_process) <= WATCH_PROCESS_BYTES, "the format is fixed");

#endif
