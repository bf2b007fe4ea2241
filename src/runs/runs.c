#include "runs/runs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int runs_root(const char *chosen, char root[OS_PATH_BYTES])
{
    const char *base = chosen ? chosen : setting("MEMTALLY_DIR");
    const char *rest = "";
    if (!base && (base = setting("XDG_STATE_HOME"))) {
        rest = "/memtally";
    } else if (!base && (base = setting("HOME"))) {
        rest = "/.local/state/memtally";
    } else if (!base) {
        return ENOENT;
    }
    return snprintf(root, OS_PATH_BYTES, "%s%s", base, rest) < OS_PATH_BYTES ? 0 : ENAMETOOLONG;
}

static int make_folders(char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return mkdir(path, 0700) == 0 || errno == EEXIST ? 0 : errno;
}

int runs_create(const char *chosen_root, char run[OS_PATH_BYTES])
{
    char root[OS_PATH_BYTES];
    int error = runs_root(chosen_root, root);
    if (error || (error = make_folders(root))) {
        return error;
    }
    if (!realpath(root, run)) {
        return errno;
    }
    time_t now = time(NULL);
    size_t length = strlen(run);
    if (!strftime(run + length, OS_PATH_BYTES - length, "/%Y%m%d-%H%M%S-XXXXXX",
                  gmtime_r(&now, &(struct tm){0}))) {
        return ENAMETOOLONG;
    }
    return mkdtemp(run) ? 0 : errno;
}
