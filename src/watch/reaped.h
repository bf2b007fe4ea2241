/* A child's ending as its parent notes it, for both the supervisor and the capture library. */
#ifndef MEMTALLY_WATCH_REAPED_H
#define MEMTALLY_WATCH_REAPED_H

#include <sys/resource.h>
#include <sys/wait.h>

#include "os/os.h"
#include "watch/format.h"

/* `status` is that of a child that has ended. `usage` may be NULL. Async-signal-safe. */
static inline struct watch_reaped reaped_from(pid_t pid, int status, const struct rusage *usage)
{
    return (struct watch_reaped){
        .pid = (uint32_t)pid,
        .parent_pid = os_process_id(),
        .how = WIFSIGNALED(status) ? WATCH_SIGNALLED : WATCH_EXITED,
        .faults = (uint16_t)(usage ? (usage->ru_minflt + usage->ru_majflt) / WATCH_FAULT_UNIT : 0),
        .code = (uint16_t)(WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status)),
        .monotonic_ns = os_monotonic_ns(),
        .peak_resident_bytes = usage ? (uint64_t)usage->ru_maxrss * 1024 : FORMAT_UNKNOWN,
    };
}

/* Copies what a process's parent has said, if anything. Slots are reused, and so are pids. */
static inline bool reaped_find(const struct watch_header *header, const struct watch_process *entry,
                               struct watch_reaped *reaped)
{
    struct watch_reaped slot = header->reaped[entry->pid % WATCH_REAPED_SLOTS];
    bool found = slot.pid == entry->pid && slot.monotonic_ns >= entry->first_seen_ns &&
                 (slot.how == WATCH_EXITED || slot.how == WATCH_SIGNALLED);
    if (found) {
        *reaped = slot;
    }
    return found;
}

#endif
