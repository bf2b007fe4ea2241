/*
 * Everything that a report says about a run, worked out once for all renderers.
 *
 * A figure that is not known is FORMAT_UNKNOWN, and text that is not known is NULL. Text comes
 * from the watched program, so renderers escape it. It all lasts until analysis_free.
 */
#ifndef MEMTALLY_ANALYSIS_H
#define MEMTALLY_ANALYSIS_H

#include "analysis/job.h"
#include "reader/run.h"
#include "reader/source.h"

enum analysis_moment {
    /* The end, or the failed allocation that brought it about. */
    ANALYSIS_AT_DEFAULT,
    ANALYSIS_AT_END,
    ANALYSIS_AT_PEAK,
    ANALYSIS_AT_FAILURE,
};

struct analysis_options {
    enum analysis_moment at;
    /* How many groups will be shown; 0 for all. */
    size_t top;
    /* Merges groups whose module or label differ only in an index: blocks.*.mlp.0. */
    bool fold_indices;
    /* Reads the headers alone, so there are no buffers, groups or findings. */
    bool headers_only;
    /* Leaves out the findings, and with them the groups' rates of growth. */
    bool without_findings;
    /* Code that is in no file, or NULL. It must outlast the analysis. */
    const struct source_cell *cells;
};

enum analysis_how { ANALYSIS_RUNNING, ANALYSIS_EXIT, ANALYSIS_SIGNAL, ANALYSIS_VANISHED };

struct analysis_end {
    enum analysis_how how;
    int signal;            /* 0 unless `how` is ANALYSIS_SIGNAL */
    int status;            /* -1 unless it exited and somebody saw with what */
    uint64_t monotonic_ns; /* when; for one that is running, now */
};

/* The line that answers for a buffer. Native code with no line table has no `file`. */
struct analysis_place {
    const char *file;
    const char *function;
    const char *object; /* the binary, for native code */
    uint32_t line;      /* 0 when unknown */
};

struct analysis_type {
    const char *dtype;
    const int64_t *shape;
    uint32_t rank;
};

struct analysis_device {
    const char *name;
    uint64_t array_bytes;
    uint64_t array_count;
    uint64_t peak_array_bytes;
    /* At the failure if that is what is listed, and otherwise as last reported. */
    struct format_pool pool;
    /* How much more its arrays could take, under the pool's limit and on the GPU itself. */
    uint64_t room_bytes;
};

/* The last allocation that failed. */
struct analysis_failure {
    uint64_t count; /* of all failures; with 0, the rest is not set */
    uint64_t bytes;
    const char *device;
    struct analysis_type type;
    struct analysis_place place;
    struct format_pool pool;
    /* The process ended badly, and did little else after this. */
    bool fatal;
};

struct analysis_process {
    uint32_t pid;
    uint32_t parent_pid;
    const char *title;
    struct analysis_end end;
    /* NULL for a process that left no readable record. */
    struct reader_file *file;
    /* What is listed: never ANALYSIS_AT_DEFAULT. The mark may be READER_LATEST. */
    enum analysis_moment at;
    enum format_mark_kind mark;
    /* A buffer's `bytes` here leave out what an inner layer counts; the totals do not. */
    struct reader_list list;
    /* The listed bytes in this process's own address space, each counted once. */
    uint64_t host_array_bytes;
    uint64_t heap_bytes;
    uint64_t mapping_bytes;
    /* The mappings of files and of shared memory, whole, whatever arrays lie in them. */
    struct reader_buffer *backed;
    size_t backed_count;
    struct analysis_device *devices;
    size_t device_count;
    /* For ranking processes alone, since the devices need not have peaked together. */
    uint64_t summed_peak_bytes;
    struct analysis_failure failure;
    /* See analysis/gpu.h. */
    struct gpu *gpus;
    size_t gpu_count;
    /* NULL for a process that the supervisor did not see. */
    const struct reader_watched *watched;
    struct job_host host;
    struct job_verdict verdict;
    /* Open spans, models and events, or NULL; see analysis/models.h. */
    struct observer_snapshot *observed;
    /* Its further records, kept in WebAssembly. Their devices are among those above. */
    struct analysis_process *guests;
    size_t guest_count;
    /* For each buffer, the next in its group or ANALYSIS_NO_MEMBER. */
    uint32_t *next_member;
    struct analysis_names *names;
};

#define ANALYSIS_NO_MEMBER UINT32_MAX

/* Buffers that share process, ledger, type, line, module, label and role. */
struct analysis_group {
    struct analysis_process *process;
    const struct reader_ledger *ledger;
    uint64_t bytes;
    uint64_t count;
    struct analysis_type type;
    struct analysis_place place;
    const char *module;
    const char *label;
    const char *operation; /* NULL unless the buffers agree */
    /* With no index folded; likewise NULL unless they agree. */
    const char *exact_module;
    const char *exact_label;
    /* Both are 0 for a group that is steady. A growing one's second rate may be unknown. */
    uint64_t bytes_per_pass;
    uint64_t bytes_per_second;
    uint32_t first_member; /* an index into the process's list */
    enum format_role role;
};

/* A group's names as they are shown: folded only if its buffers differ. */
static inline const char *analysis_module(const struct analysis_group *group)
{
    return group->exact_module ? group->exact_module : group->module;
}

static inline const char *analysis_label(const struct analysis_group *group)
{
    return group->exact_label ? group->exact_label : group->label;
}

enum analysis_cause {
    ANALYSIS_KEPT_GRAPH,
    ANALYSIS_KEPT_ARRAYS,
    ANALYSIS_OUTSIDE_ARRAYS,
    ANALYSIS_IDLE_POOL,
    ANALYSIS_FRAGMENTATION,
    ANALYSIS_REPEATED_COMPILES,
    ANALYSIS_WORKER_COPIES,
    ANALYSIS_DOES_NOT_FIT,
    ANALYSIS_SHARED_GPU,
};

/* Something that is wrong with the run. */
struct analysis_finding {
    enum analysis_cause cause;
    uint32_t pid;
    char *headline;
    char *evidence;
    char *fix;
    char *file;
    uint32_t line;
    uint64_t bytes; /* at stake; 0 when that cannot be said */
    uint64_t bytes_per_pass;
    uint64_t bytes_per_second;
    uint64_t seconds_left;
};

struct analysis {
    struct reader_run *run;
    struct analysis_options options;
    /* Of the run as a whole. */
    const char *title;
    uint64_t start_wall_ns;
    uint64_t start_monotonic_ns;
    struct analysis_end end;
    struct job job;
    /* One sentence for each thing that is missing. With none, the report is complete. */
    char **gaps;
    size_t gap_count;
    /* In the order in which they started; those with no record come last. */
    struct analysis_process *processes;
    size_t process_count;
    /* The device, in any process, whose arrays peaked highest, or NULL. */
    const struct analysis_device *highest_device;
    /* The memory of all the GPUs that the run used. */
    uint64_t gpu_capacity_bytes;
    /* Largest first. Native code is named in the first `shown_count` alone. */
    struct analysis_group *groups;
    size_t group_count;
    size_t shown_count;
    /* Largest first. A listing of the peak has those of the default moment. */
    struct analysis_finding *findings;
    size_t finding_count;
};

/* ---- analysis.c ---- */

/*
 * Finds a run as reader_find_run does, and analyses it. On failure, returns NULL and sets `*error`
 * to a sentence, which the caller frees.
 */
struct analysis *analysis_open(const char *name, const struct analysis_options *options,
                               char **error);
/* The same for a run that is open. The analysis closes it, also on failure. */
struct analysis *analysis_of(struct reader_run *run, const struct analysis_options *options,
                             char **error);
void analysis_free(struct analysis *analysis);
/* Repeats are dropped. */
__attribute__((format(printf, 2, 3))) void analysis_add_gap(struct analysis *analysis,
                                                            const char *format, ...);
/* By a signal, with a status other than 0, or unseen. */
bool analysis_ended_badly(const struct analysis_end *end);
/* How long the run lasted, or has so far. */
uint64_t analysis_duration_ns(const struct analysis *analysis);

/* ---- moment.c ---- */

/* What a peak held beyond the listed end, if that is most of it and 8 MiB or more; or else 0. */
uint64_t moment_freed_since_peak(const struct analysis_process *process,
                                 enum format_mark_kind mark);
/* The peak that `--at peak` lists. */
enum format_mark_kind moment_peak_mark(const struct analysis_process *process);

/* ---- totals.c ---- */

/* The `room_bytes` of the process's device with that name. */
uint64_t analysis_room_on(const struct analysis_process *process, const char *device);
/* What the groups hold from this one on, for a list that stops short. */
uint64_t analysis_bytes_from(const struct analysis *analysis, size_t first_group);

/* ---- words.c: the names that JSON uses ---- */

const char *analysis_how_name(enum analysis_how how);
const char *analysis_moment_name(enum analysis_moment moment);
const char *analysis_kind_name(enum format_kind kind);
const char *analysis_cause_name(enum analysis_cause cause);
/* "growth" for the three causes of that, and otherwise the cause's name. */
const char *analysis_finding_kind(enum analysis_cause cause);
/* NULL for an unknown role. */
const char *analysis_role_name(enum format_role role);

/* ---- names.c ---- */

/* A STRING node's text, or NULL. */
const char *analysis_string(struct analysis_process *process, format_ref ref);
/* Fills in a site's frames, innermost first, naming native ones. Returns how many there are. */
size_t analysis_stack(struct analysis_process *process, format_ref site,
                      struct analysis_place frames[FORMAT_MAX_FRAMES]);
/* The reader fetches these on demand, since few of a run's lines are ever shown. */
struct source_line analysis_source(const struct analysis_process *process,
                                   const struct analysis_place *place);

#endif
