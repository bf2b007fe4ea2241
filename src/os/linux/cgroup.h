/* Finding a process's memory cgroup, and limits for any process. Nothing here allocates. */
#ifndef MEMTALLY_OS_LINUX_CGROUP_H
#define MEMTALLY_OS_LINUX_CGROUP_H

#include <stddef.h>

#include "os/limits.h"

enum { CGROUP_PATH_BYTES = 1024 };

enum cgroup_state {
    /* The kernel has no memory cgroups. */
    CGROUP_ABSENT,
    /* There is one, but no mount shows it. */
    CGROUP_HIDDEN,
    CGROUP_V1,
    CGROUP_V2,
};

struct cgroup {
    enum cgroup_state state;
    /* The part of `folder` that is the mount point, above which no ancestor can be seen. */
    size_t mount_length;
    char folder[CGROUP_PATH_BYTES];
};

/* In these, `root` goes before every path, and is "" but in tests. A `pid` of 0 is this process. */
void cgroup_find(const char *root, uint32_t pid, struct cgroup *cgroup);
/* The limits that end in a kill: those of the cgroup, its ancestors and the machine. */
void limits_read_shared(const char *root, const struct cgroup *cgroup,
                        struct os_remaining *remaining);
/* Tightens `remaining` by the limits that make an allocation fail. */
void limits_add_own(const char *root, uint32_t pid, struct os_remaining *remaining);

/* Reads ROOT/proc/PID/NAME, as proc_read does. */
size_t cgroup_read_process_file(const char *root, uint32_t pid, const char *name, char *buffer,
                                size_t size);

#endif
