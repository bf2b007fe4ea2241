/* Finding the processes of a run, and adding up their memory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "watch/internal.h"
#include "watch/nvml.h"

enum {
    MAX_PROBES = 4096,
    /* A full scan of /proc gets one part in this many of the time. */
    FULL_SCAN_SHARE = 2000,
};

/* The last field of /proc/loadavg is the pid that was given out last. */
static uint32_t newest_pid(const struct tree *tree)
{
    char text[128];
    watch_reread(tree->newest_pid_file, text, sizeof text);
    const char *last = strrchr(text, ' ');
    return last ? (uint32_t)strtoul(last, NULL, 10) : 0;
}

void tree_open(struct supervisor *supervisor)
{
    struct tree *tree = &supervisor->tree;
    char self[16] = "";
    tree->visible = readlink("/proc/self", self, sizeof self - 1) > 0 &&
                    strtoul(self, NULL, 10) == os_process_id();
    tree->newest_pid_file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    tree->newest_pids[0] = tree->newest_pids[1] = newest_pid(tree);
    /* A process that is attached to may have children already. */
    bool attached = supervisor->header->flags & WATCH_ATTACHED;
    tree->next_full_scan_ns = attached ? 0 : os_monotonic_ns() + SECOND_NS;
}

struct watched *tree_find(const struct tree *tree, uint32_t pid)
{
    for (size_t at = 0; at < tree->count; at++) {
        if (!tree->processes[at]->ended && tree->processes[at]->entry->pid == pid) {
            return tree->processes[at];
        }
    }
    return NULL;
}

static uint64_t start_ticks_of(uint32_t pid, char *stat, size_t size)
{
    cgroup_read_process_file("", pid, "stat", stat, size);
    return proc_stat_field(stat, 22);
}

struct watched *tree_add(struct supervisor *supervisor, uint32_t pid, uint32_t parent_pid,
                         uint64_t start_ticks)
{
    struct tree *tree = &supervisor->tree;
    struct watched *process = calloc(1, sizeof *process);
    struct watch_process *entry = process ? file_take_entry(supervisor) : NULL;
    if (!entry) {
        free(process);
        return NULL;
    }
    /* Open files stay with their process, so one check here rules out a reused pid for good. */
    process->statm = watch_open_process_file(pid, "statm");
    process->status = watch_open_process_file(pid, "status");
    char stat[1024];
    uint64_t found_ticks = start_ticks_of(pid, stat, sizeof stat);
    if (!tree->visible || (start_ticks != FORMAT_UNKNOWN && found_ticks != start_ticks)) {
        close(process->statm);
        close(process->status);
        process->statm = process->status = -1;
    }
    process->entry = entry;
    process->own_pid = pid;
    process->kills_in_health = supervisor->pressure.kills[1];
    entry->pid = pid;
    entry->parent_pid = parent_pid;
    entry->start_ticks = start_ticks == FORMAT_UNKNOWN ? found_ticks : start_ticks;
    entry->first_seen_ns = supervisor->now_ns;
    entry->serial = ++tree->serial;
    tree->processes[tree->count++] = process;
    return process;
}

static void consider(struct supervisor *supervisor, uint32_t pid)
{
    struct tree *tree = &supervisor->tree;
    /* Signal 0 sends nothing. It fails in this way for a thread, and for a pid that has gone. */
    if ((tgkill((pid_t)pid, (pid_t)pid, 0) != 0 && errno == ESRCH) || tree_find(tree, pid) ||
        pid == (uint32_t)tree->helper || pid == (uint32_t)nvml_reader() || pid == os_process_id()) {
        return;
    }
    char stat[1024];
    uint64_t start_ticks = start_ticks_of(pid, stat, sizeof stat);
    uint32_t parent_pid = (uint32_t)proc_stat_field(stat, 4);
    /* As process 1, we inherit orphans. */
    bool is_ours = tree_find(tree, parent_pid) || (parent_pid == 1 && os_process_id() == 1);
    if (is_ours && start_ticks != FORMAT_UNKNOWN && strrchr(stat, ')')[2] != 'Z') {
        tree_add(supervisor, pid, parent_pid, start_ticks);
    }
}

static void scan_all(struct supervisor *supervisor)
{
    uint64_t began_ns = watch_cpu_ns();
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
        if (pid) {
            consider(supervisor, pid);
        }
    }
    if (folder) {
        closedir(folder);
    }
    uint64_t cost_ns = watch_cpu_ns() - began_ns;
    supervisor->cpu_ns += cost_ns;
    supervisor->tree.next_full_scan_ns =
        supervisor->now_ns + bytes_max(SECOND_NS, cost_ns * FULL_SCAN_SHARE);
}

/*
 * Not every kernel lists a process's children, and those that do list them by thread. So this
 * tries each pid that has been given out lately, twice, since one may not have been visible yet.
 */
void tree_find_new(struct supervisor *supervisor)
{
    struct tree *tree = &supervisor->tree;
    if (!tree->visible) {
        return;
    }
    uint32_t oldest = tree->newest_pids[1];
    uint32_t newest = newest_pid(tree);
    tree->newest_pids[1] = tree->newest_pids[0];
    tree->newest_pids[0] = newest;
    if (newest - oldest > MAX_PROBES || supervisor->now_ns >= tree->next_full_scan_ns) {
        scan_all(supervisor);
        return;
    }
    for (uint32_t pid = oldest + 1; pid <= newest; pid++) {
        consider(supervisor, pid);
    }
}

struct watch_point tree_total(const struct supervisor *supervisor)
{
    const struct tree *tree = &supervisor->tree;
    struct watch_point point = {.monotonic_ns = supervisor->now_ns,
                                .remaining_bytes = FORMAT_UNKNOWN,
                                .gpu_bytes = FORMAT_UNKNOWN};
    uint64_t anonymous = 0;
    uint64_t most_anonymous = 0;
    uint64_t backed = 0;
    uint64_t most_backed = 0;
    for (size_t at = 0; at < tree->count; at++) {
        const struct watched *process = tree->processes[at];
        const struct watch_sample *sample = &process->sample;
        if (process->ended || process->dying || !sample->monotonic_ns) {
            continue;
        }
        anonymous +=
            bytes_over(sample->resident.anonymous_bytes, process->share.repeated_anonymous_bytes);
        most_anonymous = bytes_max(most_anonymous, sample->resident.anonymous_bytes);
        /* Until a survey says otherwise, a page newly mapped may be one that another has too. */
        uint64_t mapped = sample->resident.file_bytes + sample->resident.shared_bytes +
                          parts_untouched_shared(sample);
        backed += bytes_min(mapped, process->share.own_backed_bytes);
        most_backed = bytes_max(most_backed, mapped);
        point.array_bytes += sample->array_bytes;
        point.device_array_bytes += sample->device_array_bytes;
        point.heap_bytes += sample->heap_bytes;
        point.process_count++;
    }
    point.resident_bytes = bytes_max(anonymous, most_anonymous) + bytes_max(backed, most_backed);
    return point;
}
