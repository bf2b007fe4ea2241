/* The frequent, cheap reading of one process. None of these files locks its memory. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "process/title.h"
#include "watch/internal.h"
#include "watch/launch.h"

/* PF_FORKNOEXEC, in the flags of /proc/PID/stat. */
enum { FORKED_WITHOUT_EXEC = 0x40 };

static void name_process(struct supervisor *supervisor, struct watched *process)
{
    struct watch_process *entry = process->entry;
    char text[OS_PATH_BYTES];
    size_t length = cgroup_read_process_file("", entry->pid, "cmdline", text, sizeof text);
    if (length) {
        title_from_arguments(text, length, entry->title, sizeof entry->title);
    }
    if (length && process == supervisor->command) {
        memcpy(supervisor->header->identity.title, entry->title, sizeof entry->title);
    }
    snprintf(text, sizeof text, "/proc/%u/exe", entry->pid);
    entry->flags |= launch_obstacle_in_file(text);
}

/* Notices exec, which moves the stack and the code. */
static void identify(struct supervisor *supervisor, struct watched *process)
{
    struct watch_process *entry = process->entry;
    uint64_t age_ns = supervisor->now_ns - entry->first_seen_ns;
    process->next_identify_ns = supervisor->now_ns + bytes_min(age_ns / 2, 4 * SECOND_NS);
    char stat[1024];
    if (!cgroup_read_process_file("", entry->pid, "stat", stat, sizeof stat)) {
        return;
    }
    uint64_t image = proc_stat_field(stat, 26) ^ (proc_stat_field(stat, 28) << 8);
    if (image == process->image && entry->title[0]) {
        return;
    }
    /* It has no program at the moment: it is on its way out, or in the middle of exec. */
    if (!proc_stat_field(stat, 26) && entry->title[0]) {
        process->next_identify_ns = 0;
        return;
    }
    const struct watched *parent = tree_find(&supervisor->tree, entry->parent_pid);
    bool forked = proc_stat_field(stat, 9) & FORKED_WITHOUT_EXEC;
    if (entry->flags & WATCH_PROCESS_FORKED && !process->record) {
        /* Until now it was a copy of its parent, which says nothing of this program. */
        process->sample = (struct watch_sample){0};
        PUBLISH(entry, peak, process->sample);
        PUBLISH(entry, last, process->sample);
        entry->series[entry->series_turn & 1].count = 0;
    }
    process->last_statm[0] = '\0';
    copies_leave(&supervisor->tree, process);
    process->image = image;
    process->has_next_share = false;
    process->surveyed = (struct watch_sample){0};
    process->share = (struct share){
        .repeated_anonymous_bytes = forked && parent ? parent->sample.resident.anonymous_bytes : 0};
    entry->flags =
        (entry->flags & ~(uint32_t)WATCH_PROCESS_FORKED) | (forked ? WATCH_PROCESS_FORKED : 0);
    name_process(supervisor, process);
}

static bool has_been_killed(const char *status)
{
    const char *pending = strstr(status, "\nShdPnd:");
    return pending && strtoull(pending + 8, NULL, 16) >> (SIGKILL - 1) & 1;
}

/* NSpid lists the pid in each nested namespace, innermost last. */
static uint32_t own_pid_in(const char *status, uint32_t pid)
{
    char *at = strstr(status, "\nNSpid:");
    for (at = at ? at + 7 : NULL; at && *at == '\t';) {
        pid = (uint32_t)strtoul(at + 1, &at, 10);
    }
    return pid;
}

static void note_if_zombie(struct supervisor *supervisor, struct watched *process)
{
    char stat[1024];
    cgroup_read_process_file("", process->entry->pid, "stat", stat, sizeof stat);
    const char *name_end = strrchr(stat, ')');
    if (name_end && name_end[2] == 'Z' && proc_stat_field(stat, 20) <= 1) {
        /* Without the right to trace it, the status and the flag in field 35 both read as 0. */
        ending_note(supervisor, process,
                    proc_stat_field(stat, 35) ? (int)proc_stat_field(stat, 52) : -1);
    }
}

/* Empty if the process has gone. The next call overwrites it. */
static const char *status_of(const struct watched *process)
{
    /* A long list of groups comes before the figures. */
    static char status[65536];
    watch_reread(process->status, status, sizeof status);
    return status;
}

static struct format_resident resident_in(const char *status)
{
    struct format_resident resident = {
        .anonymous_bytes = proc_field(status, "RssAnon:"),
        .file_bytes = proc_field(status, "RssFile:"),
        .shared_bytes = proc_field(status, "RssShmem:"),
        .peak_bytes = proc_field(status, "VmHWM:"),
    };
    if (resident.anonymous_bytes == FORMAT_UNKNOWN &&
        proc_field(status, "VmRSS:") != FORMAT_UNKNOWN) {
        /* gVisor gives the total alone. */
        resident.anonymous_bytes = proc_field(status, "VmRSS:");
        resident.file_bytes = resident.shared_bytes = 0;
    }
    return resident;
}

struct format_resident sample_reread(const struct watched *process)
{
    struct format_resident resident = resident_in(status_of(process));
    return resident.anonymous_bytes == FORMAT_UNKNOWN ? process->sample.resident : resident;
}

/* Returns false for a process that is on its way out. */
static bool read_status(struct supervisor *supervisor, struct watched *process,
                        struct watch_sample *sample)
{
    const char *status = status_of(process);
    if (!*status) {
        ending_note(supervisor, process, -1);
        return false;
    }
    sample->resident = resident_in(status);
    if (sample->resident.anonymous_bytes == FORMAT_UNKNOWN || has_been_killed(status)) {
        ending_begin(supervisor, process);
        note_if_zombie(supervisor, process);
        return false;
    }
    sample->swapped_bytes = proc_field(status, "VmSwap:");
    process->own_pid = own_pid_in(status, process->entry->pid);
    return true;
}

void sample_publish(struct watched *process)
{
    struct watch_process *entry = process->entry;
    const struct watch_sample *sample = &process->sample;
    if (parts_resident(&sample->resident) >= parts_resident(&PUBLISHED(entry, peak)->resident)) {
        PUBLISH(entry, peak, *sample);
    }
    if (!records_mark_event(process->record, FORMAT_MARK_EXIT)) {
        PUBLISH(entry, last, *sample);
        timeline_add_to_series(entry, sample);
    }
}

void sample_note_failure(const struct supervisor *supervisor, struct watched *process)
{
    uint64_t failure = records_mark_event(process->record, FORMAT_MARK_FAILURE);
    if (failure != process->failure_event && process->sample.monotonic_ns) {
        PUBLISH(process->entry, before_failure, process->sample);
        struct watch_limit limit = *PUBLISHED(supervisor->header, limit);
        uint64_t remaining = supervisor->point.remaining_bytes;
        /* That one may be another process's. The failure mark has this one's own. */
        if (os_process_limit_where(limit.kind)) {
            limit = supervisor->pressure.limits[0];
            remaining = supervisor->pressure.remaining_bytes;
        }
        limit.remaining_bytes = bytes_min(limit.remaining_bytes, remaining);
        process->entry->before_failure_limit = limit;
    }
    process->failure_event = failure;
}

static void advance(struct supervisor *supervisor, struct watched *process,
                    struct watch_sample *next)
{
    const struct watch_sample *previous = &process->sample;
    uint64_t anonymous = next->resident.anonymous_bytes;
    uint64_t freed = records_read_totals(process->record, next);
    uint64_t returned = bytes_over(next->resident.peak_bytes, parts_resident(&next->resident));
    next->reusable_bytes = bytes_over(freed, returned);
    struct share *share = &process->share;
    share->repeated_anonymous_bytes = bytes_min(share->repeated_anonymous_bytes, anonymous);
    if (previous->monotonic_ns) {
        next->private_bytes =
            bytes_over(previous->private_bytes + anonymous, previous->resident.anonymous_bytes);
    } else {
        next->private_bytes = anonymous - share->repeated_anonymous_bytes;
        struct watched *parent = tree_find(&supervisor->tree, process->entry->parent_pid);
        if (process->entry->flags & WATCH_PROCESS_FORKED && parent && !parent->dying &&
            parent->image == process->image) {
            copies_join(process, parent);
        }
    }
    copies_advance(&supervisor->tree, process, next);
    /* What a forked child starts with has nothing to do with its own buffers. */
    struct watch_sample start = {.resident.anonymous_bytes = share->repeated_anonymous_bytes};
    parts_advance(previous->monotonic_ns ? previous : &start, next);
    struct parts_shared shared = records_read_shared(process->record);
    parts_advance_shared(previous, next, shared,
                         bytes_over(process->shared.mapped_bytes, shared.mapped_bytes));
    process->shared = shared;
    sample_note_failure(supervisor, process);
}

/* After vfork and until exec, a child has no memory of its own. A real fork maps fewer pages. */
static bool borrows_memory(const struct supervisor *supervisor, const struct watched *process,
                           const char *statm)
{
    const struct watched *parent = tree_find(&supervisor->tree, process->entry->parent_pid);
    char parents[sizeof process->last_statm];
    return parent &&
           (strcmp(statm, parent->last_statm) == 0 ||
            (watch_reread(parent->statm, parents, sizeof parents) && strcmp(statm, parents) == 0));
}

static uint64_t size_in(const char *statm)
{
    return strtoull(statm, NULL, 10);
}

void sample_process(struct supervisor *supervisor, struct watched *process)
{
    const struct oom_kills *kills = supervisor->pressure.kills;
    char statm[sizeof process->last_statm];
    if (!watch_reread(process->statm, statm, sizeof statm)) {
        if (supervisor->tree.visible) {
            ending_note(supervisor, process, -1);
        }
        return;
    }
    if (supervisor->now_ns >= process->next_identify_ns ||
        size_in(statm) < size_in(process->last_statm) / 2) {
        identify(supervisor, process);
    }
    if (process->entry->flags & WATCH_PROCESS_FORKED && !process->sample.monotonic_ns &&
        !process->record && borrows_memory(supervisor, process, statm)) {
        process->next_identify_ns = 0;
        return;
    }
    struct watch_sample next = process->sample;
    next.monotonic_ns = supervisor->now_ns;
    if (process->dying || strcmp(statm, process->last_statm) != 0 ||
        memcmp(&process->kills_in_health, kills, sizeof *kills) != 0) {
        if (!read_status(supervisor, process, &next)) {
            return;
        }
        memcpy(process->last_statm, statm, sizeof statm);
    }
    /* The kernel counts a kill just before it sends the signal, so the latest count may be ours. */
    process->kills_in_health = kills[1];
    advance(supervisor, process, &next);
    process->sample = next;
    sample_publish(process);
}
