/* Keeping the directory of runs within its budget. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runs/internal.h"

#define LOSSES_NAME "pruned-unshipped"

enum { DEFAULT_KEEP_RUNS = 100, DEFAULT_KEEP_MIB = 1024 };

/* The lowest goes first. */
enum worth { CLEAN, BAD, BAD_UNREPORTED, CLEAN_UNSHIPPED, BAD_UNSHIPPED, NEVER_PRUNED };

struct candidate {
    char name[32];
    enum worth worth;
    struct runs_status status;
};

bool runs_remove(const char *run)
{
    DIR *folder = opendir(run);
    if (!folder) {
        return false;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (runs_is_own_file(entry->d_name)) {
            unlinkat(dirfd(folder), entry->d_name, 0);
        }
    }
    closedir(folder);
    char local[OS_PATH_BYTES];
    if (!runs_is_linked(run, local)) {
        return rmdir(run) == 0;
    }
    return rmdir(local) == 0 && unlink(run) == 0;
}

/* The count is the file's length, so that processes can add to it without a lock. */
static void count_loss(const char *root)
{
    char path[OS_PATH_BYTES];
    runs_join(path, root, LOSSES_NAME);
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (file >= 0) {
        (void)!write(file, "\n", 1);
        close(file);
    }
}

uint64_t runs_pruned_unshipped(const char *root)
{
    char path[OS_PATH_BYTES];
    struct stat facts;
    return runs_join(path, root, LOSSES_NAME) && stat(path, &facts) == 0 ? (uint64_t)facts.st_size
                                                                         : 0;
}

static bool read_budget(const char *name, uint64_t *value)
{
    const char *text = runs_setting(name);
    if (!text) {
        return true;
    }
    *value = strtoull(text, NULL, 10);
    return text[strspn(text, "0123456789")] == '\0';
}

static enum worth worth_of(const char *run, enum runs_state state, bool shipping)
{
    bool unshipped = shipping && !runs_has_mark(run, RUNS_SHIPPED);
    switch (state) {
    case RUNS_CLEAN:
        return unshipped ? CLEAN_UNSHIPPED : CLEAN;
    case RUNS_ENDED_BADLY:
        return unshipped ? BAD_UNSHIPPED : runs_has_mark(run, RUNS_REPORTED) ? BAD : BAD_UNREPORTED;
    default:
        return NEVER_PRUNED;
    }
}

/* Also finishes what a killed supervisor left undone. Returns false if the run does not count. */
static bool inspect(const char *run, const struct format_identity *here, struct runs_status *status)
{
    char local[OS_PATH_BYTES];
    struct stat facts;
    bool linked = runs_is_linked(run, local);
    if (linked && access(local, F_OK) != 0 && errno == ENOENT) {
        unlink(run);
        return false;
    }
    if (!linked && (lstat(run, &facts) != 0 || !S_ISDIR(facts.st_mode))) {
        return false;
    }
    runs_inspect(run, here, status);
    if (linked) {
        runs_copy_back(run);
    }
    /* Otherwise runs that can never be pruned would in time crowd out all the rest. */
    return status->state != RUNS_OUT_OF_SIGHT;
}

static int compare_worth(const void *left, const void *right)
{
    const struct candidate *first = left;
    const struct candidate *second = right;
    return first->worth != second->worth ? (int)first->worth - (int)second->worth
                                         : strcmp(first->name, second->name);
}

static size_t list_candidates(const char *root, struct candidate **list)
{
    DIR *folder = opendir(root);
    if (!folder) {
        return 0;
    }
    struct format_identity here = {0};
    os_identify(&here);
    bool shipping = runs_has_mark(root, RUNS_SHIPPING);
    size_t count = 0;
    size_t capacity = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char run[OS_PATH_BYTES];
        struct candidate candidate;
        if (!runs_is_name(entry->d_name) || strlen(entry->d_name) >= sizeof candidate.name ||
            !runs_join(run, root, entry->d_name) || !inspect(run, &here, &candidate.status)) {
            continue;
        }
        if (count == capacity) {
            capacity = 2 * capacity + DEFAULT_KEEP_RUNS;
            struct candidate *longer = realloc(*list, capacity * sizeof **list);
            if (!longer) {
                break;
            }
            *list = longer;
        }
        memcpy(candidate.name, entry->d_name, strlen(entry->d_name) + 1);
        candidate.worth = worth_of(run, candidate.status.state, shipping);
        (*list)[count++] = candidate;
    }
    closedir(folder);
    if (count) {
        qsort(*list, count, sizeof **list, compare_worth);
    }
    return count;
}

const char *runs_prune(const char *chosen_root,
                       void (*visit)(const char *run, const struct runs_status *status,
                                     void *context),
                       void *context)
{
    uint64_t keep_runs = DEFAULT_KEEP_RUNS;
    uint64_t keep_mib = DEFAULT_KEEP_MIB;
    const char *bad_setting = !read_budget("MEMTALLY_KEEP_RUNS", &keep_runs) ? "MEMTALLY_KEEP_RUNS"
                              : !read_budget("MEMTALLY_KEEP_MIB", &keep_mib) ? "MEMTALLY_KEEP_MIB"
                                                                             : NULL;
    char root[OS_PATH_BYTES];
    struct candidate *list = NULL;
    size_t count = runs_root(chosen_root, root) == 0 ? list_candidates(root, &list) : 0;
    /* The budget is for finished runs, or one large live job would clear out all the others. */
    uint64_t finished = 0;
    uint64_t bytes = 0;
    for (; finished < count && list[finished].worth != NEVER_PRUNED; finished++) {
        bytes += list[finished].status.disk_bytes;
    }
    for (size_t at = 0; at < count; at++) {
        char run[OS_PATH_BYTES];
        runs_join(run, root, list[at].name);
        uint64_t mib = (bytes + (1 << 20) - 1) >> 20;
        if (!bad_setting && (finished > keep_runs || mib > keep_mib)) {
            if (runs_remove(run) && list[at].worth >= CLEAN_UNSHIPPED) {
                count_loss(root);
            }
            finished--;
            bytes -= list[at].status.disk_bytes;
        } else if (visit) {
            visit(run, &list[at].status, context);
        }
    }
    free(list);
    return bad_setting;
}
