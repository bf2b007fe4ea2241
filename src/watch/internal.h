/* The supervisor's private state, and the jobs that its files do for one another. */
#ifndef MEMTALLY_WATCH_INTERNAL_H
#define MEMTALLY_WATCH_INTERNAL_H

#include "os/linux/cgroup.h"
#include "os/linux/proc.h"
#include "os/os.h"
#include "watch/parts.h"
#include "watch/supervisor.h"

#define MILLISECOND_NS UINT64_C(1000000)
#define SECOND_NS UINT64_C(1000000000)
#define MIB (UINT64_C(1) << 20)

/* Writes the spare one of two copies, and then makes it the one that counts. */
#define PUBLISH(owner, name, value)                                                                \
    do {                                                                                           \
        (owner)->name[((owner)->name##_turn + 1) & 1] = (value);                                   \
        (owner)->name##_turn = watch_next_turn((owner)->name##_turn);                              \
    } while (0)
#define PUBLISHED(owner, name) (&(owner)->name[(owner)->name##_turn & 1])

static inline uint32_t watch_next_turn(uint32_t turn)
{
    return turn == UINT32_MAX ? 2 : turn + 1;
}

struct oom_kills {
    uint64_t cgroup;
    uint64_t system;
};

/* What a process adds to the tree's total, beyond what earlier processes already count. */
struct share {
    uint64_t repeated_anonymous_bytes;
    uint64_t own_backed_bytes; /* of files and shared memory */
};

struct copies {
    /* The live process that it was forked from, and how many live ones were forked from it. */
    struct watched *origin;
    unsigned fork_count;
    uint64_t faults;
    /* The most that may have become private since that was measured. */
    uint64_t doubt_bytes;
    /* Those two, as of the entry's last sample. */
    uint64_t last_faults;
    uint64_t last_doubt_bytes;
    uint64_t checked_ns;
    bool was_fruitless;
    struct panel *panel;
};

struct watched {
    struct watch_process *entry;
    bool ended;
    /* It has been sent SIGKILL or is giving up its memory, so samples would mislead. */
    bool dying;
    int statm;
    int status;
    char last_statm[96];
    /* Its pid as it knows it, which differs in a pid namespace of its own. */
    uint32_t own_pid;
    /* Equal in processes that were forked from one another, and changed by exec. */
    uint64_t image;
    uint64_t next_identify_ns;
    const struct format_header *record;
    /* None had turned up by the first listing after its end. */
    bool has_no_record;
    uint64_t failure_event;
    /* Goes on after the exit mark, unlike the one in the entry. */
    struct watch_sample sample;
    struct parts_shared shared;
    struct oom_kills kills_in_health;
    struct copies copies;
    struct share share;
    /* What the survey under way has found, and the sample that the last one saw. */
    struct share next_share;
    bool has_next_share;
    struct watch_sample surveyed;
    /* The most that has been allocated but not resident since then. */
    uint64_t most_untouched_bytes;
};

struct tree {
    /* Oldest first, so that parents come before their children. */
    struct watched *processes[WATCH_MAX_PROCESSES];
    size_t count;
    uint64_t serial;
    /* /proc shows our own pid namespace. */
    bool visible;
    pid_t helper;
    int newest_pid_file;
    uint32_t newest_pids[2];
    uint64_t next_full_scan_ns;
};

enum { MAX_REPLACED_RECORDS = 8 };

struct records {
    int folder;
    uint64_t listed_ns;
    void *known_names;
    /* Those of programs that went on to exec another. */
    char replaced[MAX_REPLACED_RECORDS][WATCH_RECORD_NAME_BYTES];
    size_t replaced_count;
};

struct pressure {
    struct cgroup cgroup;
    char membership[2048];
    uint64_t next_system_count_ns;
    int cgroup_events;
    int system_events;
    struct oom_kills at_start;
    /* As of this sample, and the one before. */
    struct oom_kills kills[2];
    /* The latest two readings of the limits that kill, and of /dev/shm. */
    struct watch_limit limits[2];
    uint64_t shm_bytes;
    uint64_t shm_free_bytes[2];
    uint64_t resident_at_reading;
    /* The latest reading, less what the run has gained since. */
    uint64_t remaining_bytes;
};

struct survey {
    /* The pass under way covers the processes with serials in (done, last]. */
    uint64_t done_serial;
    uint64_t last_serial;
    void *objects;
    size_t object_count;
    uint64_t paid_off_ns;
    uint64_t pass_cost_ns;
    uint64_t pass_ended_ns;
    uint64_t copies_paid_off_ns;
};

struct supervisor {
    struct watch_header *header;
    int file;
    unsigned char *entries;
    struct watched *command;
    uint64_t now_ns;
    uint64_t next_tick_ns;
    uint64_t cpu_ns;
    uint64_t tick_cost_ns;
    struct watch_point point;
    struct tree tree;
    struct records records;
    struct pressure pressure;
    struct survey survey;
};

/* ---- supervisor.c ---- */

uint64_t watch_cpu_ns(void);
/* Reads a file of /proc afresh, through a descriptor that is kept. Returns 0 on failure. */
size_t watch_reread(int file, char *text, size_t size);
int watch_open_process_file(uint32_t pid, const char *name);

/* ---- file.c ---- */

bool file_create(struct supervisor *supervisor, const char *run, const char *title, uint32_t flags);
/* A blank entry, whose serial the caller sets last; or NULL. */
struct watch_process *file_take_entry(struct supervisor *supervisor);
void file_close(struct supervisor *supervisor);
void file_set_ending(struct watch_ending *ending, const struct watch_ending *from);

/* ---- timeline.c ---- */

void timeline_add(struct watch_header *header, const struct watch_point *point);
void timeline_add_to_series(struct watch_process *entry, const struct watch_sample *sample);

/* ---- tree.c ---- */

void tree_open(struct supervisor *supervisor);
void tree_find_new(struct supervisor *supervisor);
/* NULL unless a process with this pid is being watched and has not ended. */
struct watched *tree_find(const struct tree *tree, uint32_t pid);
/* Returns NULL if there is no room. The process may have ended already. */
struct watched *tree_add(struct supervisor *supervisor, uint32_t pid, uint32_t parent_pid,
                         uint64_t start_ticks);
/* Memory that processes share counts once. */
struct watch_point tree_total(const struct supervisor *supervisor);

/* ---- retire.c ---- */

void retire_finished(struct supervisor *supervisor, bool at_end);
/* Whether a record holds nothing that anyone would miss. NULL is such a one. */
bool retire_is_trivial(const struct format_header *record);

/* ---- records.c ---- */

void records_find_new(struct supervisor *supervisor, bool at_end);
void records_delete(struct records *records, const char *name);
void records_unmap(struct watched *process);
/* Fills in a sample's `commit` and allocated bytes. Returns the bytes freed since their peaks. */
uint64_t records_read_totals(const struct format_header *record, struct watch_sample *sample);
struct parts_shared records_read_shared(const struct format_header *record);
/* 0 if it has not happened. */
uint64_t records_mark_event(const struct format_header *record, enum format_mark_kind kind);

/* ---- sample.c ---- */

void sample_process(struct supervisor *supervisor, struct watched *process);
/* If an allocation has failed since the last sample, keeps that sample and the limit. */
void sample_note_failure(const struct supervisor *supervisor, struct watched *process);
/* Writes `process->sample` to the run file. */
void sample_publish(struct watched *process);
/* Its resident memory this very moment, or else as last sampled. */
struct format_resident sample_reread(const struct watched *process);

/* ---- ending.c ---- */

/* Keeps the state of the limits as it is when a process is first seen to be on its way out. */
void ending_begin(struct supervisor *supervisor, struct watched *process);
/* `zombie_status` is a wait status, or -1. */
void ending_note(struct supervisor *supervisor, struct watched *process, int zombie_status);
/* Takes the parent's word, once it has come. */
void ending_hear_parent(struct supervisor *supervisor, struct watched *process);

/* ---- pressure.c ---- */

void pressure_open(struct supervisor *supervisor);
/* Returns whether the kernel has killed something since the last call. */
bool pressure_count_kills(struct supervisor *supervisor, bool system_too);
/* How much a count has risen, if that is known. */
uint64_t pressure_rise(uint64_t from, uint64_t to);
uint64_t pressure_shm_free(struct supervisor *supervisor);
/* Reads the limits if that is due, and fills in the latest point's remaining bytes. */
void pressure_read_limits(struct supervisor *supervisor);

/* ---- copies.c ---- */

void copies_join(struct watched *child, struct watched *parent);
/* At its exec or its end. */
void copies_leave(const struct tree *tree, struct watched *process);
/* Says whether the next sample's private bytes are stale. */
void copies_advance(const struct tree *tree, struct watched *process, struct watch_sample *next);
/* The sample's private bytes have just been measured. */
void copies_settle(struct watched *process, struct watch_sample *sample);
/* Allows for the faults after its last sample. */
void copies_end(struct watched *process, const struct watch_reaped *reaped);
/* Measures the private bytes that are in doubt, as far as the time budget allows. */
void copies_continue(struct supervisor *supervisor);

/* ---- survey.c ---- */

/* Measures what is resident in more detail, as far as the time budget allows. */
void survey_continue(struct supervisor *supervisor);

#endif
