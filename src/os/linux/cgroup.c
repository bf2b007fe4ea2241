#include "os/linux/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/linux/proc.h"

size_t cgroup_read_process_file(const char *root, uint32_t pid, const char *name, char *buffer,
                                size_t size)
{
    char path[CGROUP_PATH_BYTES];
    if (pid) {
        snprintf(path, sizeof path, "%s/proc/%u/%s", root, pid, name);
    } else {
        snprintf(path, sizeof path, "%s/proc/self/%s", root, name);
    }
    return proc_read(path, buffer, size);
}

static bool lists_memory(char *list)
{
    for (const char *item; (item = strsep(&list, ","));) {
        if (strcmp(item, "memory") == 0) {
            return true;
        }
    }
    return false;
}

/* Lines are "ID:CONTROLLERS:PATH". Where both versions are mounted, v1 has the controller. */
static enum cgroup_state find_membership(char *text, const char **path)
{
    enum cgroup_state state = CGROUP_ABSENT;
    for (char *line; (line = strsep(&text, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && !*controllers) {
            *path = line;
            state = CGROUP_V2;
        } else if (line && lists_memory(controllers)) {
            *path = line;
            return CGROUP_V1;
        }
    }
    return state;
}

/* mountinfo writes a space as \040. */
static char *unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return text;
}

struct search {
    const char *root;
    const char *path;
    enum cgroup_state version;
    size_t best_top_length;
    struct cgroup *found;
};

/* A line is "ID PARENT DEVICE TOP POINT OPTIONS... - TYPE SOURCE SUPER_OPTIONS". */
static void consider_mount(char *line, struct search *search)
{
    const char *type = search->version == CGROUP_V2 ? " - cgroup2 " : " - cgroup ";
    if (!strstr(line, type) ||
        (search->version == CGROUP_V1 && !lists_memory(strrchr(line, ' ') + 1))) {
        return;
    }
    for (int field = 0; field < 3; field++) {
        strsep(&line, " ");
    }
    char *top = strsep(&line, " ");
    char *point = strsep(&line, " ");
    if (!point) {
        return;
    }
    /* A container's mount starts at its own cgroup. The one that shows most ancestors is best. */
    size_t top_length = strcmp(unescape(top), "/") == 0 ? 0 : strlen(top);
    if (strncmp(search->path, top, top_length) != 0 || top_length > search->best_top_length) {
        return;
    }
    const char *rest = search->path + top_length;
    if ((*rest && *rest != '/') || strncmp(rest, "/..", 3) == 0) {
        return;
    }
    struct cgroup *found = search->found;
    int length = snprintf(found->folder, sizeof found->folder, "%s%s%s", search->root,
                          unescape(point), strcmp(rest, "/") == 0 ? "" : rest);
    found->state = length < CGROUP_PATH_BYTES ? search->version : CGROUP_HIDDEN;
    found->mount_length = strlen(search->root) + strlen(point);
    search->best_top_length = top_length;
}

/* A host of containers has megabytes of mounts. Lines too long for the buffer are overlays. */
static void search_mounts(struct search *search)
{
    char text[2048];
    snprintf(text, sizeof text, "%s/proc/self/mountinfo", search->root);
    long descriptor = syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return;
    }
    size_t held = 0;
    for (long got; (got = syscall(SYS_read, descriptor, text + held, sizeof text - held)) > 0;) {
        char *line = text;
        char *end = text + held + got;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));) {
            *newline = '\0';
            consider_mount(line, search);
            line = newline + 1;
        }
        held = (size_t)(end - line) % sizeof text;
        memmove(text, line, held);
    }
    syscall(SYS_close, descriptor);
}

void cgroup_find(const char *root, uint32_t pid, struct cgroup *cgroup)
{
    char text[4096];
    cgroup_read_process_file(root, pid, "cgroup", text, sizeof text);
    struct search search = {.root = root, .best_top_length = SIZE_MAX, .found = cgroup};
    search.version = find_membership(text, &search.path);
    cgroup->state = search.version == CGROUP_ABSENT ? CGROUP_ABSENT : CGROUP_HIDDEN;
    cgroup->mount_length = 0;
    cgroup->folder[0] = '\0';
    if (search.version != CGROUP_ABSENT) {
        search_mounts(&search);
    }
}
