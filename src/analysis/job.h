/* The job as a whole: its processes, their resident memory, and whether it ran out. */
#ifndef MEMTALLY_ANALYSIS_JOB_H
#define MEMTALLY_ANALYSIS_JOB_H

#include "reader/watch.h"

struct analysis;
struct analysis_process;

/* In order of suspicion. */
enum job_oom { JOB_OOM_NO, JOB_OOM_UNKNOWN, JOB_OOM_LIKELY, JOB_OOM_CONFIRMED };

struct job_verdict {
    enum job_oom oom;
    char **evidence; /* one sentence each */
    size_t evidence_count;
    /* The limit that a failed allocation met. Its kind is 0 if there is none to name. */
    struct watch_limit limit;
};

enum job_part {
    JOB_PART_ARRAYS,
    JOB_PART_HEAP,
    JOB_PART_MAPPED_FILES,
    JOB_PART_SHARED,
    JOB_PART_UNEXPLAINED,
    JOB_PART_COUNT,
};

/* A process's resident memory at the moment that is listed. */
struct job_host {
    /* If this is unknown, so is all but the peak. */
    uint64_t resident_bytes;
    uint64_t peak_resident_bytes;
    /* Those that are known sum to `resident_bytes`. */
    uint64_t parts[JOB_PART_COUNT];
    /* Of arrays and heap blocks, what is allocated but not resident. */
    uint64_t untouched_bytes;
    /* Shared memory that it maps and that holds RAM, but is not in `resident_bytes`. */
    uint64_t untouched_shared_bytes;
    /* Of the unexplained part, the most that the allocator may have kept after it was freed. */
    uint64_t retained_bytes;
    /* The first is unknown if many pages may have been copied since it was measured. */
    uint64_t private_bytes;
    uint64_t least_private_bytes;
    uint64_t swapped_bytes;
    struct watch_files files;
};

struct job {
    /* NULL if nobody supervised the run, or its file cannot be read. */
    const struct reader_watch *watch;
    /* The process that the run began with, or NULL. */
    const struct analysis_process *command;
    /* The process whose death the verdict is about, or NULL. */
    const struct analysis_process *victim;
    struct job_verdict verdict;
    /* The most that the processes held at once, with shared pages counted once. */
    uint64_t peak_resident_bytes;
    /* The limit that ended the run, or else the tightest at its end or now; or NULL. */
    const struct watch_limit *limit;
};

/* ---- job.c ---- */

/* Adds what the supervisor saw to the recorded processes, and adds those with no record. */
void job_add_processes(struct analysis *analysis);
/* Once each process is listed: the breakdowns, the verdicts and the gaps. */
void job_finish(struct analysis *analysis);
/* The run ended badly, or lost a process for want of memory. */
bool job_needs_attention(const struct analysis *analysis);
void job_free(struct analysis *analysis);
const char *job_oom_name(enum job_oom oom);
const char *job_part_name(enum job_part part);

/* ---- host.c ---- */

void job_break_down(const struct analysis *analysis, struct analysis_process *process);
/* How much a process grew between its last sample and its death. */
uint64_t job_unsampled_growth(const struct analysis *analysis,
                              const struct analysis_process *process);

/* ---- verdict.c ---- */

/* Needs the breakdowns. */
void job_judge(struct analysis *analysis);
/* "the cgroup's limit of 64.0 MiB (/sys/fs/cgroup/job/memory.max)". The caller frees it. */
char *job_phrase_limit(const struct watch_limit *limit);

#endif
