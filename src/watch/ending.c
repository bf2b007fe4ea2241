/* Noting how a process ended, with the evidence that a verdict needs. */
#include <signal.h>
#include <unistd.h>

#include "watch/internal.h"
#include "watch/kernel_log.h"
#include "watch/reaped.h"

void ending_begin(struct supervisor *supervisor, struct watched *process)
{
    if (process->dying) {
        return;
    }
    process->dying = true;
    copies_leave(&supervisor->tree, process);
    sample_note_failure(supervisor, process);
    const struct pressure *pressure = &supervisor->pressure;
    const struct watch_limit *limits = pressure->limits;
    struct watch_ending *ending = &process->entry->ending;
    ending->limit = limits[limits[1].remaining_bytes < limits[0].remaining_bytes];
    ending->limit.remaining_bytes =
        bytes_min(ending->limit.remaining_bytes, pressure->remaining_bytes);
    ending->tree_resident_bytes = supervisor->point.resident_bytes;
    ending->shm_bytes = pressure->shm_bytes;
    ending->shm_free_bytes =
        bytes_min(pressure_shm_free(supervisor),
                  bytes_min(pressure->shm_free_bytes[0], pressure->shm_free_bytes[1]));
}

static void seek_killer(struct supervisor *supervisor, struct watched *process)
{
    struct watch_ending *ending = &process->entry->ending;
    pressure_count_kills(supervisor, true);
    const struct oom_kills *kills = supervisor->pressure.kills;
    ending->cgroup_oom_kills = pressure_rise(process->kills_in_health.cgroup, kills->cgroup);
    ending->system_oom_kills = pressure_rise(process->kills_in_health.system, kills->system);
    if (ending->system_oom_kills) {
        ending->log = kernel_log_search(process->entry->pid, process->entry->first_seen_ns);
    }
}

static bool may_be_parents_peak(const struct supervisor *supervisor, const struct watched *process,
                                uint64_t peak_bytes)
{
    if (process == supervisor->command || peak_bytes == FORMAT_UNKNOWN ||
        (process->record && process->record->flags & FORMAT_FORKED)) {
        return false;
    }
    uint64_t parents = FORMAT_UNKNOWN;
    for (size_t at = 0; at < supervisor->tree.count; at++) {
        const struct watched *parent = supervisor->tree.processes[at];
        if (parent->entry->pid == process->entry->parent_pid) {
            char status[4096];
            watch_reread(parent->status, status, sizeof status);
            parents =
                bytes_max_known(proc_field(status, "VmHWM:"), parent->sample.resident.peak_bytes);
        }
    }
    /* The kernel's figures are a little rough. */
    return bytes_over(peak_bytes, MIB) <= parents;
}

static void set_ending(const struct supervisor *supervisor, struct watched *process,
                       const struct watch_reaped *reaped)
{
    struct watch_ending *ending = &process->entry->ending;
    if (may_be_parents_peak(supervisor, process, reaped->peak_resident_bytes)) {
        process->entry->flags |= WATCH_PROCESS_INHERITED_PEAK;
    }
    copies_end(process, reaped);
    ending->code = reaped->code;
    ending->peak_resident_bytes = reaped->peak_resident_bytes;
    ending->how = reaped->how;
}

void ending_note(struct supervisor *supervisor, struct watched *process, int zombie_status)
{
    ending_begin(supervisor, process);
    struct watch_reaped reaped = {.how = WATCH_GONE,
                                  .monotonic_ns = supervisor->now_ns,
                                  .peak_resident_bytes = FORMAT_UNKNOWN};
    /* Whether a zombie is seen is down to luck, and a run's outcome should not be. */
    if (!reaped_find(supervisor->header, process->entry, &reaped) && zombie_status >= 0 &&
        process != supervisor->command) {
        reaped = reaped_from(0, zombie_status, NULL);
    }
    if (reaped.how == WATCH_GONE || (reaped.how == WATCH_SIGNALLED && reaped.code == SIGKILL)) {
        seek_killer(supervisor, process);
    }
    process->entry->ending.monotonic_ns = reaped.monotonic_ns;
    set_ending(supervisor, process, &reaped);
    process->ended = true;
    close(process->statm);
    close(process->status);
    process->statm = process->status = -1;
}

void ending_hear_parent(struct supervisor *supervisor, struct watched *process)
{
    struct watch_ending *ending = &process->entry->ending;
    struct watch_reaped reaped;
    if (ending->peak_resident_bytes == FORMAT_UNKNOWN &&
        reaped_find(supervisor->header, process->entry, &reaped) &&
        !tree_find(&supervisor->tree, reaped.pid) &&
        reaped.monotonic_ns < ending->monotonic_ns + 10 * SECOND_NS) {
        set_ending(supervisor, process, &reaped);
    }
}
