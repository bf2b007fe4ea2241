/* The limits around the run, and the kernel's counts of OOM kills. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "watch/internal.h"

#define READING_INTERVAL_NS (500 * MILLISECOND_NS)

static uint64_t read_kills(int file)
{
    char text[16384];
    watch_reread(file, text, sizeof text);
    return proc_field(text, "oom_kill ");
}

/* Launchers such as systemd-run move the command to a cgroup of its own. */
static void follow_cgroup(struct supervisor *supervisor, uint32_t pid)
{
    struct pressure *pressure = &supervisor->pressure;
    struct cgroup found;
    cgroup_find("", pid, &found);
    char statm[16];
    /* A process that has just died is shown in the root cgroup, or in none. */
    if ((pid && (!cgroup_read_process_file("", pid, "statm", statm, sizeof statm) ||
                 statm[0] == '0' || strcmp(found.folder, pressure->cgroup.folder) == 0))) {
        return;
    }
    pressure->cgroup = found;
    close(pressure->cgroup_events);
    pressure->cgroup_events = -1;
    /* In v2, a cgroup without the controller is counted in the nearest ancestor that has it. */
    for (size_t length = strlen(found.folder); length && length >= found.mount_length;) {
        char path[CGROUP_PATH_BYTES + 32];
        snprintf(path, sizeof path, "%.*s/%s", (int)length, found.folder,
                 found.state == CGROUP_V1 ? "memory.oom_control" : "memory.events");
        pressure->cgroup_events = open(path, O_RDONLY | O_CLOEXEC);
        if (pressure->cgroup_events >= 0 || found.state == CGROUP_V1) {
            break;
        }
        length = (size_t)((char *)memrchr(found.folder, '/', length) - found.folder);
    }
    uint64_t kills = read_kills(pressure->cgroup_events);
    pressure->at_start.cgroup = pressure->kills[0].cgroup = pressure->kills[1].cgroup = kills;
    for (size_t at = 0; at < supervisor->tree.count; at++) {
        supervisor->tree.processes[at]->kills_in_health.cgroup = kills;
    }
}

uint64_t pressure_shm_free(struct supervisor *supervisor)
{
    struct statvfs shm;
    bool bounded = statvfs("/dev/shm", &shm) == 0 && shm.f_blocks;
    supervisor->pressure.shm_bytes = bounded ? shm.f_blocks * shm.f_frsize : FORMAT_UNKNOWN;
    return bounded ? shm.f_bavail * shm.f_frsize : FORMAT_UNKNOWN;
}

static struct watch_limit limit_from(const struct os_remaining *remaining, uint64_t now_ns)
{
    struct watch_limit limit = {.monotonic_ns = now_ns,
                                .remaining_bytes = remaining->bytes,
                                .limit_bytes = remaining->limit_bytes,
                                .kind = remaining->kind,
                                .partial = remaining->partial};
    snprintf(limit.where, sizeof limit.where, "%s", remaining->where);
    return limit;
}

static const struct watched *largest_process(const struct tree *tree)
{
    const struct watched *largest = NULL;
    for (size_t at = 0; at < tree->count; at++) {
        const struct watched *process = tree->processes[at];
        if (!process->dying && (!largest || process->sample.resident.anonymous_bytes >
                                                largest->sample.resident.anonymous_bytes)) {
            largest = process;
        }
    }
    return largest;
}

static void take_reading(struct supervisor *supervisor)
{
    struct pressure *pressure = &supervisor->pressure;
    const struct watched *largest = largest_process(&supervisor->tree);
    uint32_t pid = largest && supervisor->tree.visible ? largest->entry->pid : 0;
    if (pid) {
        char membership[sizeof pressure->membership] = "";
        cgroup_read_process_file("", pid, "cgroup", membership, sizeof membership);
        if (strcmp(membership, pressure->membership) != 0) {
            memcpy(pressure->membership, membership, sizeof membership);
            follow_cgroup(supervisor, pid);
        }
    }
    struct os_remaining remaining;
    limits_read_shared("", &pressure->cgroup, &remaining);
    pressure->limits[1] = pressure->limits[0];
    pressure->limits[0] = limit_from(&remaining, supervisor->now_ns);
    pressure->resident_at_reading = supervisor->point.resident_bytes;
    pressure->remaining_bytes = remaining.bytes;
    limits_add_own("", pid, &remaining);
    PUBLISH(supervisor->header, limit, limit_from(&remaining, supervisor->now_ns));
}

void pressure_open(struct supervisor *supervisor)
{
    struct pressure *pressure = &supervisor->pressure;
    pressure->cgroup_events = -1;
    pressure->system_events = open("/proc/vmstat", O_RDONLY | O_CLOEXEC);
    pressure->at_start.system = pressure->kills[0].system = pressure->kills[1].system =
        read_kills(pressure->system_events);
    follow_cgroup(supervisor, 0);
    take_reading(supervisor);
    pressure->limits[1] = pressure->limits[0];
    pressure->shm_free_bytes[0] = pressure->shm_free_bytes[1] = pressure_shm_free(supervisor);
}

bool pressure_count_kills(struct supervisor *supervisor, bool system_too)
{
    struct pressure *pressure = &supervisor->pressure;
    struct oom_kills before = pressure->kills[0];
    struct oom_kills *now = &pressure->kills[0];
    now->cgroup = read_kills(pressure->cgroup_events);
    /* The machine's count is summed over all its processors, which is slow. */
    if (system_too || now->cgroup != before.cgroup ||
        supervisor->now_ns >= pressure->next_system_count_ns) {
        now->system = read_kills(pressure->system_events);
        pressure->next_system_count_ns = supervisor->now_ns + READING_INTERVAL_NS;
    }
    supervisor->header->cgroup_oom_kills = pressure_rise(pressure->at_start.cgroup, now->cgroup);
    supervisor->header->system_oom_kills = pressure_rise(pressure->at_start.system, now->system);
    return memcmp(&before, now, sizeof before) != 0;
}

uint64_t pressure_rise(uint64_t from, uint64_t to)
{
    return from == FORMAT_UNKNOWN || to == FORMAT_UNKNOWN || to < from ? FORMAT_UNKNOWN : to - from;
}

void pressure_read_limits(struct supervisor *supervisor)
{
    struct pressure *pressure = &supervisor->pressure;
    const struct watch_limit *limit = PUBLISHED(supervisor->header, limit);
    uint64_t resident = supervisor->point.resident_bytes;
    uint64_t moved = bytes_max(resident, pressure->resident_at_reading) -
                     bytes_min(resident, pressure->resident_at_reading);
    /* Launchers do their work in the first moments. */
    uint64_t age_ns = supervisor->now_ns - supervisor->header->identity.monotonic_ns;
    if (supervisor->now_ns >= limit->monotonic_ns + bytes_min(READING_INTERVAL_NS, age_ns / 3) ||
        moved > bytes_max(MIB, limit->remaining_bytes / 8)) {
        take_reading(supervisor);
        limit = PUBLISHED(supervisor->header, limit);
    }
    pressure->shm_free_bytes[1] = pressure->shm_free_bytes[0];
    pressure->shm_free_bytes[0] = pressure_shm_free(supervisor);

    /* Between readings, what the run gains is taken to be lost to the limit. */
    uint64_t gained = bytes_over(resident, pressure->resident_at_reading);
    if (pressure->limits[0].remaining_bytes != FORMAT_UNKNOWN) {
        pressure->remaining_bytes = bytes_over(pressure->limits[0].remaining_bytes, gained);
    }
    if (limit->remaining_bytes != FORMAT_UNKNOWN && !limit->partial) {
        supervisor->point.remaining_bytes = bytes_over(limit->remaining_bytes, gained);
    }
}
