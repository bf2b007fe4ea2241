/* A checked copy of a run file. Its text is terminated, and its counts and codes are in range. */
#ifndef MEMTALLY_READER_WATCH_H
#define MEMTALLY_READER_WATCH_H

#include "reader/reader.h"
#include "watch/format.h"

/* A sample that was never taken has a `monotonic_ns` of 0. In others, resident bytes are known. */
struct reader_watched {
    uint64_t serial;
    uint32_t pid;
    uint32_t parent_pid;
    uint64_t start_ticks;
    uint64_t first_seen_ns;
    uint32_t flags;
    /* With WATCH_RUNNING and not `alive`, nobody saw its end. */
    bool alive;
    struct watch_ending ending;
    char title[128];
    char record[WATCH_RECORD_NAME_BYTES];
    struct watch_sample last;
    struct watch_sample peak;
    struct watch_sample before_failure;
    struct watch_limit before_failure_limit;
    uint64_t retired_peak_bytes;
    struct watch_series series;
    struct watch_files files;
    struct watch_gpu gpus[WATCH_MAX_PROCESS_GPUS];
};

struct reader_watch {
    /* The end of a sentence about the file. If it is not empty, all else is zero. */
    char error[READER_ERROR_BYTES];
    /* The supervisor is running. */
    bool live;
    uint32_t flags;
    struct format_identity identity;
    uint64_t heartbeat_ns;
    uint64_t retired_count;
    uint64_t retired_peak_bytes;
    uint64_t retired_with_events;
    uint64_t cgroup_oom_kills;
    struct watch_limit limit;
    struct watch_point peak;
    /* The thinned points and then every recent one, in time order. */
    struct watch_point *points;
    size_t point_count;
    /* In the order in which they were found. */
    struct reader_watched *processes;
    size_t process_count;
};

/* NULL if the run has no run file. It may wait a moment for the supervisor to note a death. */
struct reader_watch *reader_watch_open(const char *run);
/* The same from a file's bytes, which are aligned to 8. No process is taken to be alive. */
struct reader_watch *reader_watch_parse(const void *data, size_t size);
void reader_watch_free(struct reader_watch *watch);

#endif
