/* One round of sampling, and how often there is time for one. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "watch/gpus.h"
#include "watch/internal.h"
#include "watch/reaped.h"

#define SHORTEST_INTERVAL_NS (10 * MILLISECOND_NS)
#define LONGEST_INTERVAL_NS SECOND_NS
/* After an OOM kill, a quick second look clears the processes that have survived it. */
#define SECOND_LOOK_NS (2 * MILLISECOND_NS)

enum {
    /* Sampling gets one part in this many of a core. Surveys have a budget of their own. */
    SAMPLING_SHARE = 200,
    COST_SMOOTHING = 16,
};

uint64_t watch_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * SECOND_NS + (uint64_t)used.tv_nsec;
}

size_t watch_reread(int file, char *text, size_t size)
{
    size_t length = 0;
    /* The kernel hands out a long file in pieces of nearly a page. */
    for (ssize_t got; (got = pread(file, text + length, size - 1 - length, (off_t)length)) > 0;) {
        length += (size_t)got;
        if (got < 3072) {
            break;
        }
    }
    text[length] = '\0';
    return length;
}

int watch_open_process_file(uint32_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

struct supervisor *supervisor_open(const char *run, const char *title, uint32_t flags)
{
    struct supervisor *supervisor = calloc(1, sizeof *supervisor);
    if (!supervisor || !file_create(supervisor, run, title, flags)) {
        free(supervisor);
        return NULL;
    }
    supervisor->now_ns = os_monotonic_ns();
    supervisor->records.folder = open(run, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    tree_open(supervisor);
    pressure_open(supervisor);
    return supervisor;
}

void supervisor_follow(struct supervisor *supervisor, pid_t command, uint32_t process_flags,
                       pid_t helper)
{
    /* Each process takes two descriptors. The command has already inherited the old limit. */
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    struct format_identity *identity = &supervisor->header->identity;
    bool attached = supervisor->header->flags & WATCH_ATTACHED;
    supervisor->tree.helper = helper;
    supervisor->command =
        tree_add(supervisor, (uint32_t)command, attached ? 0 : os_process_id(), FORMAT_UNKNOWN);
    if (!supervisor->command) {
        return;
    }
    struct watch_process *entry = supervisor->command->entry;
    entry->flags |= WATCH_PROCESS_COMMAND | process_flags;
    memcpy(entry->title, identity->title, sizeof entry->title);
    identity->pid = entry->pid;
    identity->parent_pid = entry->parent_pid;
    identity->start_ticks = entry->start_ticks;
    supervisor->cpu_ns = watch_cpu_ns();
}

/* Returns whether the kernel has killed something since the round before. */
static bool sample_all(struct supervisor *supervisor, bool at_end)
{
    struct tree *tree = &supervisor->tree;
    supervisor->pressure.kills[1] = supervisor->pressure.kills[0];
    bool killed = pressure_count_kills(supervisor, at_end);
    tree_find_new(supervisor);
    records_find_new(supervisor, at_end);
    for (size_t at = 0; at < tree->count; at++) {
        struct watched *process = tree->processes[at];
        process->has_no_record = !process->record && (process->ended || at_end);
        (process->ended ? ending_hear_parent : sample_process)(supervisor, process);
    }
    retire_finished(supervisor, at_end);
    supervisor->header->heartbeat_ns = supervisor->now_ns;
    return killed;
}

/* Returns whether the run is climbing to its limit so fast that few more rounds are left. */
static bool add_point(struct supervisor *supervisor)
{
    struct watch_point point = tree_total(supervisor);
    if (!point.process_count) {
        return false;
    }
    uint64_t climb =
        bytes_over(point.resident_bytes, PUBLISHED(supervisor->header, peak)->resident_bytes);
    supervisor->point = point;
    pressure_read_limits(supervisor);
    gpus_sample(supervisor);
    timeline_add(supervisor->header, &supervisor->point);
    return climb > supervisor->point.remaining_bytes / 8;
}

struct timespec supervisor_tick(struct supervisor *supervisor)
{
    supervisor->now_ns = os_monotonic_ns();
    if (supervisor->now_ns >= supervisor->next_tick_ns) {
        bool killed = sample_all(supervisor, false);
        survey_continue(supervisor);
        copies_continue(supervisor);
        bool near_the_end = add_point(supervisor);

        /* One slow round, as when many workers start, should not blind the next second. */
        uint64_t cpu_ns = watch_cpu_ns();
        uint64_t usual_ns = supervisor->tick_cost_ns;
        uint64_t cost_ns = bytes_min(bytes_over(cpu_ns, supervisor->cpu_ns),
                                     4 * usual_ns + SHORTEST_INTERVAL_NS / SAMPLING_SHARE);
        supervisor->cpu_ns = cpu_ns;
        supervisor->tick_cost_ns = (usual_ns * (COST_SMOOTHING - 1) + cost_ns) / COST_SMOOTHING;
        uint64_t interval_ns =
            bytes_min(bytes_max(supervisor->tick_cost_ns * SAMPLING_SHARE, SHORTEST_INTERVAL_NS),
                      LONGEST_INTERVAL_NS);
        interval_ns = near_the_end ? SHORTEST_INTERVAL_NS : interval_ns;
        supervisor->next_tick_ns = supervisor->now_ns + (killed ? SECOND_LOOK_NS : interval_ns);
    }
    uint64_t wait_ns = supervisor->next_tick_ns - supervisor->now_ns;
    return (struct timespec){(time_t)(wait_ns / SECOND_NS), (long)(wait_ns % SECOND_NS)};
}

void supervisor_reaped(struct supervisor *supervisor, pid_t pid, int status,
                       const struct rusage *usage)
{
    supervisor->header->reaped[pid % WATCH_REAPED_SLOTS] = reaped_from(pid, status, usage);
    struct watched *process = tree_find(&supervisor->tree, (uint32_t)pid);
    if (process) {
        ending_note(supervisor, process, -1);
    }
}

bool supervisor_is_over(const struct supervisor *supervisor)
{
    return !supervisor->command || supervisor->command->ended || !supervisor->tree.visible;
}

void supervisor_finish(struct supervisor *supervisor)
{
    if (!supervisor->command) {
        return;
    }
    const struct watch_ending *ending = &supervisor->command->entry->ending;
    /* First the end itself, in case whatever killed the command is coming for us too. */
    ending_hear_parent(supervisor, supervisor->command);
    file_set_ending(&supervisor->header->ending, ending);
    supervisor->now_ns = os_monotonic_ns();
    sample_all(supervisor, true);
}

void supervisor_close(struct supervisor *supervisor)
{
    for (size_t at = 0; at < supervisor->tree.count; at++) {
        records_unmap(supervisor->tree.processes[at]);
        free(supervisor->tree.processes[at]->copies.panel);
        free(supervisor->tree.processes[at]);
    }
    file_close(supervisor);
    free(supervisor);
}
