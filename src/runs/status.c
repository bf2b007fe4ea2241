/* Whether a run is over, and whether it went well, from the headers of its files. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runs/internal.h"
#include "watch/format.h"

/* An empty folder this young may be about to get its first file. */
enum { STARTING_SECONDS = 60 };

/* What the run file or, failing that, the first record says. */
struct account {
    bool found;
    bool finished;
    bool clean;
    struct format_identity identity;
};

static bool read_at(int file, void *buffer, size_t size, size_t offset)
{
    return pread(file, buffer, size, (off_t)offset) == (ssize_t)size;
}

static void read_run_file(int file, struct account *account)
{
    struct watch_ending ending;
    uint32_t flags;
    if (read_at(file, &flags, sizeof flags, offsetof(struct watch_header, flags)) &&
        !(flags & WATCH_ATTACHED) &&
        read_at(file, &ending, sizeof ending, offsetof(struct watch_header, ending)) &&
        read_at(file, &account->identity, sizeof account->identity,
                offsetof(struct watch_header, identity))) {
        account->found = true;
        account->finished = ending.how != WATCH_RUNNING;
        account->clean = ending.how == WATCH_EXITED && ending.code == 0;
    }
}

static void read_record(int file, struct account *first)
{
    struct account account = {.found = true};
    uint32_t state;
    if (read_at(file, &state, sizeof state, offsetof(struct format_header, state)) &&
        read_at(file, &account.identity, sizeof account.identity,
                offsetof(struct format_header, identity)) &&
        (!first->found || account.identity.wall_ns < first->identity.wall_ns)) {
        account.finished = account.clean = state == FORMAT_STATE_CLOSED;
        *first = account;
    }
}

/* Containers on one machine have names of their own, but share its boot id and its locks. */
static bool is_from_here(const struct format_identity *made, const struct format_identity *here)
{
    return (here->boot_id[0] && strncmp(made->boot_id, here->boot_id, sizeof made->boot_id) == 0) ||
           strncmp(made->host, here->host, sizeof made->host) == 0;
}

void runs_inspect(const char *run, const struct format_identity *here, struct runs_status *status)
{
    *status = (struct runs_status){.state = RUNS_OUT_OF_SIGHT};
    DIR *folder = opendir(run);
    if (!folder) {
        return;
    }
    struct account supervised = {0};
    struct account first = {0};
    bool in_use = false;
    bool unreadable = false;
    struct stat facts;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!runs_is_own_file(entry->d_name)) {
            continue;
        }
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (file < 0) {
            unreadable = true;
            continue;
        }
        status->disk_bytes += fstat(file, &facts) == 0 ? (uint64_t)facts.st_size : 0;
        in_use |= os_file_in_use(file);
        if (strcmp(entry->d_name, WATCH_FILE_NAME) == 0) {
            read_run_file(file, &supervised);
        } else if (runs_ends_with(entry->d_name, FORMAT_SUFFIX)) {
            read_record(file, &first);
        }
        close(file);
    }
    const struct account *account = supervised.found ? &supervised : &first;
    bool starting = !account->found && fstat(dirfd(folder), &facts) == 0 &&
                    time(NULL) - facts.st_mtime < STARTING_SECONDS;
    closedir(folder);

    snprintf(status->title, sizeof status->title, "%.127s", account->identity.title);
    if (in_use || starting) {
        status->state = RUNS_LIVE;
    } else if (!unreadable &&
               (!account->found || account->finished || is_from_here(&account->identity, here))) {
        status->state = account->clean || !account->found ? RUNS_CLEAN : RUNS_ENDED_BADLY;
    }
}
