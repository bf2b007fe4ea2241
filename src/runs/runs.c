/* Where runs go, and what they and their files are called. */
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runs/internal.h"
#include "support/hash.h"
#include "watch/format.h"

enum { NAME_BYTES = 32 };

static const char *const MARKS[] = {
    [RUNS_REPORTED] = "reported", [RUNS_SHIPPED] = "shipped", [RUNS_SHIPPING] = "shipping"};

const char *runs_setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool runs_join(char path[OS_PATH_BYTES], const char *folder, const char *name)
{
    return snprintf(path, OS_PATH_BYTES, "%s/%s", folder, name) < OS_PATH_BYTES;
}

bool runs_ends_with(const char *name, const char *ending)
{
    size_t length = strlen(name);
    return length >= strlen(ending) && strcmp(name + length - strlen(ending), ending) == 0;
}

bool runs_is_name(const char *name)
{
    return strspn(name, "0123456789") == 8 && name[8] == '-' &&
           strspn(name + 9, "0123456789") == 6 && fnmatch("-??????", name + 15, 0) == 0;
}

bool runs_is_own_file(const char *name)
{
    const char *const patterns[] = {
        "[0-9]*-*" FORMAT_SUFFIX,   "[0-9]*-*" FORMAT_SUFFIX ".draft", WATCH_FILE_NAME,
        (WATCH_FILE_NAME ".draft"), RUNS_UNRECORDED_PREFIX "[0-9]*",   MARKS[RUNS_REPORTED],
        MARKS[RUNS_SHIPPED]};
    for (size_t at = 0; at < sizeof patterns / sizeof *patterns; at++) {
        if (fnmatch(patterns[at], name, 0) == 0) {
            return true;
        }
    }
    return false;
}

void runs_mark(const char *folder, enum runs_mark mark)
{
    char path[OS_PATH_BYTES];
    if (runs_join(path, folder, MARKS[mark])) {
        os_file_touch(path);
    }
}

bool runs_has_mark(const char *folder, enum runs_mark mark)
{
    char path[OS_PATH_BYTES];
    return runs_join(path, folder, MARKS[mark]) && access(path, F_OK) == 0;
}

int runs_root(const char *chosen, char root[OS_PATH_BYTES])
{
    const char *base = chosen ? chosen : runs_setting("MEMTALLY_DIR");
    const char *rest = "";
    if (!base && (base = runs_setting("XDG_STATE_HOME"))) {
        rest = "/memtally";
    } else if (!base && (base = runs_setting("HOME"))) {
        rest = "/.local/state/memtally";
    } else if (!base) {
        return ENOENT;
    }
    return snprintf(root, OS_PATH_BYTES, "%s%s", base, rest) < OS_PATH_BYTES ? 0 : ENAMETOOLONG;
}

int runs_make_folders(char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return mkdir(path, 0700) == 0 || errno == EEXIST ? 0 : errno;
}

/* Two letters for the fraction of the second, so that names sort by time, and four at random. */
static void make_name(char name[NAME_BYTES])
{
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const uint64_t base = sizeof letters - 1;
    const uint64_t second_ns = 1000000000;
    uint64_t now_ns = os_wall_ns();
    time_t seconds = (time_t)(now_ns / second_ns);
    char *end =
        name + strftime(name, NAME_BYTES, "%Y%m%d-%H%M%S-", gmtime_r(&seconds, &(struct tm){0}));
    uint64_t fraction = now_ns % second_ns * base * base / second_ns;
    *end++ = letters[fraction / base];
    *end++ = letters[fraction % base];
    uint64_t chance = hash_word(hash_word(now_ns, os_process_id()), os_monotonic_ns()) >> 32;
    for (int count = 0; count < 4; count++, chance /= base) {
        *end++ = letters[chance % base];
    }
    *end = '\0';
}

static int make_run_in(const char *folder, char run[OS_PATH_BYTES])
{
    char real[OS_PATH_BYTES];
    if (!realpath(folder, real)) {
        return errno;
    }
    int error;
    do {
        char name[NAME_BYTES];
        make_name(name);
        error = !runs_join(run, real, name) ? ENAMETOOLONG : mkdir(run, 0700) == 0 ? 0 : errno;
    } while (error == EEXIST);
    return error;
}

static int make_linked_run(const char *root, char run[OS_PATH_BYTES])
{
    char folder[OS_PATH_BYTES];
    char local[OS_PATH_BYTES];
    int error = runs_local_folder(folder);
    if (error || (error = make_run_in(folder, local))) {
        return error;
    }
    if (!realpath(root, folder) || !runs_join(run, folder, strrchr(local, '/') + 1) ||
        symlink(local, run) != 0) {
        error = errno;
        rmdir(local);
    }
    return error;
}

int runs_create_unpruned(const char *chosen_root, char run[OS_PATH_BYTES])
{
    char root[OS_PATH_BYTES];
    int error = runs_root(chosen_root, root);
    if (error || (error = runs_make_folders(root))) {
        return error;
    }
    return runs_needs_local(root) ? make_linked_run(root, run) : make_run_in(root, run);
}

int runs_create(const char *chosen_root, char run[OS_PATH_BYTES])
{
    int error = runs_create_unpruned(chosen_root, run);
    if (!error) {
        runs_prune(chosen_root, NULL, NULL);
    }
    return error;
}
