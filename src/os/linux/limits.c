/* The arithmetic of remaining memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "os/linux/cgroup.h"
#include "os/linux/proc.h"
#include "os/os.h"
#include "support/hash.h"

enum { TEXT_BYTES = 4096 };

/* v1 writes "no limit" as the largest whole number of pages. */
#define NO_LIMIT (UINT64_C(1) << 62)
/* A process can be moved to another cgroup, and a cgroup can be given a limit. */
#define FIND_AGAIN_NS UINT64_C(1000000000)
#define FAR_BYTES (UINT64_C(1) << 30)

/* Shared memory is on the anonymous lists, so it is rightly left out of the cache here. */
static const struct dialect {
    enum os_limit_kind kind;
    const char *limit;
    const char *usage;
    /* Changes each time that the limit makes the kernel reclaim. */
    const char *hits;
    const char *cache[3];
} V1 = {OS_LIMIT_CGROUP_V1,
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "memory.failcnt",
        {"total_active_file ", "total_inactive_file "}},
  V2 = {OS_LIMIT_CGROUP_V2,
        "memory.max",
        "memory.current",
        "memory.events",
        {"active_file ", "inactive_file ", "slab_reclaimable "}};

static void tighten(struct os_remaining *remaining, enum os_limit_kind kind, uint64_t limit,
                    uint64_t used, const char *where)
{
    uint64_t bytes = limit > used ? limit - used : 0;
    if (limit < NO_LIMIT && used != FORMAT_UNKNOWN && bytes < remaining->bytes) {
        remaining->bytes = bytes;
        remaining->limit_bytes = limit;
        remaining->kind = kind;
        size_t length = strlen(where);
        size_t excess = length < OS_LIMIT_WHERE_BYTES ? 0 : length - OS_LIMIT_WHERE_BYTES + 1;
        memcpy(remaining->where, where + excess, length - excess + 1);
    }
}

/* One cgroup on the way up, with room to name its files. */
struct level {
    size_t length;
    char path[CGROUP_PATH_BYTES + 32];
    char text[TEXT_BYTES];
};

static const char *file_of(struct level *level, const char *name)
{
    snprintf(level->path + level->length, sizeof level->path - level->length, "/%s", name);
    return level->path;
}

static bool read_file(struct level *level, const char *name)
{
    return proc_read(file_of(level, name), level->text, sizeof level->text) > 0;
}

static uint64_t read_number(struct level *level, const char *name)
{
    read_file(level, name);
    char *end;
    uint64_t number = strtoull(level->text, &end, 10);
    if (end != level->text) {
        return number;
    }
    return strncmp(level->text, "max", 3) == 0 ? NO_LIMIT : FORMAT_UNKNOWN;
}

/* What would still be in use with the cache reclaimed. */
static uint64_t read_usage(struct level *level, const struct dialect *dialect)
{
    uint64_t used = read_number(level, dialect->usage);
    if (used == FORMAT_UNKNOWN || !read_file(level, "memory.stat")) {
        return FORMAT_UNKNOWN;
    }
    for (size_t at = 0; at < 3 && dialect->cache[at]; at++) {
        uint64_t cache = proc_field(level->text, dialect->cache[at]);
        if (cache != FORMAT_UNKNOWN) {
            used -= cache < used ? cache : used;
        }
    }
    return used;
}

/* In v2 the root has no limit file, and nor has a cgroup whose parent keeps the controller. */
static bool has_no_controller(struct level *level)
{
    return read_file(level, "cgroup.controllers")
               ? !strstr(level->text, "memory") || !read_file(level, "cgroup.type")
               : read_file(level, "cgroup.type") || read_file(level, "cgroup.stat");
}

static void add_level(struct level *level, const struct dialect *dialect, size_t root_length,
                      bool is_top, struct os_remaining *remaining)
{
    uint64_t limit = read_number(level, dialect->limit);
    if (limit == FORMAT_UNKNOWN) {
        remaining->partial |= dialect == &V1 || !has_no_controller(level);
        return;
    }
    const char *set_in = dialect->limit;
    /* v1 tells a container of a tighter limit on an ancestor that it cannot see. */
    if (is_top && dialect == &V1 && read_file(level, "memory.stat")) {
        uint64_t inherited = proc_field(level->text, "hierarchical_memory_limit ");
        if (inherited < limit) {
            limit = inherited;
            set_in = "memory.stat";
        }
    }
    if (limit < NO_LIMIT) {
        uint64_t used = read_usage(level, dialect);
        remaining->partial |= used == FORMAT_UNKNOWN;
        tighten(remaining, dialect->kind, limit, used, file_of(level, set_in) + root_length);
    }
}

static void add_cgroups(const char *root, const struct cgroup *cgroup,
                        struct os_remaining *remaining)
{
    if (cgroup->state != CGROUP_V1 && cgroup->state != CGROUP_V2) {
        remaining->partial |= cgroup->state == CGROUP_HIDDEN;
        return;
    }
    struct level level;
    const struct dialect *dialect = cgroup->state == CGROUP_V1 ? &V1 : &V2;
    level.length = strlen(cgroup->folder);
    memcpy(level.path, cgroup->folder, level.length);
    for (;;) {
        bool is_top = level.length <= cgroup->mount_length;
        /* The real root of v1 cannot have a limit, and its memory.stat sums the whole machine. */
        if (is_top && dialect == &V1 && read_file(&level, "cgroup.sane_behavior")) {
            return;
        }
        add_level(&level, dialect, strlen(root), is_top, remaining);
        if (is_top) {
            return;
        }
        level.length = (size_t)((char *)memrchr(level.path, '/', level.length) - level.path);
    }
}

static bool read_system_file(const char *root, const char *name, char text[TEXT_BYTES])
{
    char path[CGROUP_PATH_BYTES];
    snprintf(path, sizeof path, "%s/proc/%s", root, name);
    return proc_read(path, text, TEXT_BYTES) > 0;
}

static void add_machine(const char *root, struct os_remaining *remaining)
{
    char text[TEXT_BYTES];
    read_system_file(root, "meminfo", text);
    uint64_t total = proc_field(text, "MemTotal:");
    uint64_t available = proc_field(text, "MemAvailable:");
    if (available <= total) {
        tighten(remaining, OS_LIMIT_MACHINE, total, total - available, "/proc/meminfo");
    }
}

void limits_read_shared(const char *root, const struct cgroup *cgroup,
                        struct os_remaining *remaining)
{
    *remaining = (struct os_remaining){.bytes = FORMAT_UNKNOWN, .limit_bytes = FORMAT_UNKNOWN};
    add_cgroups(root, cgroup, remaining);
    add_machine(root, remaining);
}

static bool is_unlimited(uint32_t pid, unsigned resource)
{
    struct rlimit limit;
    return prlimit((pid_t)pid, resource, NULL, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

static void add_commit_limit(const char *root, struct os_remaining *remaining)
{
    char text[TEXT_BYTES];
    if (read_system_file(root, "sys/vm/overcommit_memory", text) && text[0] == '2') {
        read_system_file(root, "meminfo", text);
        tighten(remaining, OS_LIMIT_COMMIT, proc_field(text, "CommitLimit:"),
                proc_field(text, "Committed_AS:"), "vm.overcommit_memory");
    }
}

static void add_resource_limits(const char *root, uint32_t pid, struct os_remaining *remaining)
{
    char text[TEXT_BYTES];
    if (!*root && is_unlimited(pid, RLIMIT_AS) && is_unlimited(pid, RLIMIT_DATA)) {
        return;
    }
    cgroup_read_process_file(root, pid, "limits", text, sizeof text);
    uint64_t address_space = proc_field(text, "Max address space");
    uint64_t data = proc_field(text, "Max data size");
    cgroup_read_process_file(root, pid, "status", text, sizeof text);
    tighten(remaining, OS_LIMIT_ADDRESS_SPACE, address_space, proc_field(text, "VmSize:"),
            os_process_limit_where(OS_LIMIT_ADDRESS_SPACE));
    tighten(remaining, OS_LIMIT_DATA, data, proc_field(text, "VmData:"),
            os_process_limit_where(OS_LIMIT_DATA));
}

void os_add_process_limits(struct os_remaining *remaining)
{
    add_resource_limits("", 0, remaining);
}

void limits_add_own(const char *root, uint32_t pid, struct os_remaining *remaining)
{
    add_commit_limit(root, remaining);
    add_resource_limits(root, pid, remaining);
}

/* What seldom changes. Most of a reading's time would go on limits that are not set. */
struct surroundings {
    struct cgroup cgroup;
    /* Its tightest limit. */
    struct os_remaining in_cgroup;
    bool commit_is_unlimited;
    /* The machine has much more room than the cgroup. */
    bool machine_is_far;
};

static void look_around(struct surroundings *found)
{
    struct os_remaining in_commit = {.bytes = FORMAT_UNKNOWN};
    struct os_remaining in_machine = {.bytes = FORMAT_UNKNOWN};
    found->in_cgroup = (struct os_remaining){.bytes = FORMAT_UNKNOWN};
    cgroup_find("", 0, &found->cgroup);
    add_cgroups("", &found->cgroup, &found->in_cgroup);
    add_commit_limit("", &in_commit);
    if (found->in_cgroup.kind) {
        add_machine("", &in_machine);
    }
    found->commit_is_unlimited = in_commit.bytes == FORMAT_UNKNOWN;
    found->machine_is_far =
        in_machine.kind && in_machine.bytes > found->in_cgroup.bytes + FAR_BYTES;
}

/* Whoever finds the cache busy, as a child forked at the wrong moment always will, goes without. */
static void recall_surroundings(struct surroundings *found)
{
    static atomic_flag busy = ATOMIC_FLAG_INIT;
    static struct surroundings cached;
    static uint64_t expires_ns;
    if (atomic_flag_test_and_set(&busy)) {
        look_around(found);
        return;
    }
    uint64_t now = os_monotonic_ns();
    if (now >= expires_ns) {
        look_around(&cached);
        expires_ns = now + FIND_AGAIN_NS;
    }
    *found = cached;
    atomic_flag_clear(&busy);
}

void os_remaining_memory(struct os_remaining *remaining, bool thorough)
{
    struct surroundings found;
    recall_surroundings(&found);
    if (!found.in_cgroup.kind && !found.in_cgroup.partial && !thorough) {
        found.cgroup.state = CGROUP_ABSENT;
    }
    limits_read_shared("", &found.cgroup, remaining);
    if (!found.commit_is_unlimited || thorough) {
        add_commit_limit("", remaining);
    }
    add_resource_limits("", 0, remaining);
}

/* With less free than this, the kernel may reclaim cache, and so hide another's growth. */
static bool has_plenty(uint64_t used, uint64_t limit)
{
    return used < limit - limit / 8;
}

static bool is_near(uint64_t bytes, uint64_t other)
{
    enum { LITTLE_BYTES = 4 << 20 };
    return (bytes > other ? bytes - other : other - bytes) < LITTLE_BYTES;
}

static void glance_at_cgroup(const struct os_remaining *limit, struct os_memory_trace *trace)
{
    const struct dialect *dialect = limit->kind == OS_LIMIT_CGROUP_V1 ? &V1 : &V2;
    struct level level;
    level.length = (size_t)(strrchr(limit->where, '/') - limit->where);
    memcpy(level.path, limit->where, level.length);
    trace->cgroup_bytes = read_number(&level, dialect->usage);
    if (has_plenty(trace->cgroup_bytes, limit->limit_bytes)) {
        return;
    }
    trace->cgroup_bytes = read_file(&level, dialect->hits) ? trace->cgroup_bytes : FORMAT_UNKNOWN;
    for (const char *at = level.text; *at; at++) {
        trace->cgroup_hits = hash_word(trace->cgroup_hits, (unsigned char)*at);
    }
}

/*
 * While nothing is reclaimed, any use shows in the machine's free memory, which takes no file to
 * read. On a busy machine or in a full cgroup, that cgroup's own counters have to tell.
 */
bool os_memory_is_steady(struct os_memory_trace *trace)
{
    enum { FEW_FAULTS = 64 };
    struct surroundings found;
    struct sysinfo machine;
    struct rusage usage;
    recall_surroundings(&found);
    const struct os_remaining *cgroup = &found.in_cgroup;
    if (cgroup->partial || !found.commit_is_unlimited || sysinfo(&machine) != 0 ||
        !is_unlimited(0, RLIMIT_AS) || !is_unlimited(0, RLIMIT_DATA) ||
        getrusage(RUSAGE_SELF, &usage) != 0) {
        trace->expires_ns = 0;
        return false;
    }
    uint64_t now_ns = os_monotonic_ns();
    struct os_memory_trace now = {.expires_ns = now_ns + FIND_AGAIN_NS,
                                  .faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt),
                                  .free_bytes = (uint64_t)machine.freeram * machine.mem_unit,
                                  .cgroup_bytes = FORMAT_UNKNOWN};
    bool is_idle = now_ns < trace->expires_ns && now.faults - trace->faults < FEW_FAULTS;
    bool machine_is_steady = has_plenty(machine.totalram - machine.freeram, machine.totalram) &&
                             is_near(now.free_bytes, trace->free_bytes);
    if (is_idle && machine_is_steady &&
        (!cgroup->kind || has_plenty(trace->cgroup_bytes, cgroup->limit_bytes))) {
        return true;
    }
    if (is_idle && cgroup->kind && (machine_is_steady || found.machine_is_far)) {
        glance_at_cgroup(cgroup, &now);
        if (now.cgroup_bytes != FORMAT_UNKNOWN && is_near(now.cgroup_bytes, trace->cgroup_bytes) &&
            now.cgroup_hits == trace->cgroup_hits) {
            return true;
        }
    }
    *trace = now;
    return false;
}
