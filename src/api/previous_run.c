/* Finds the record that this program left last time, and takes over its events. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "observer/observer.h"
#include "observer/snapshot.h"

/* A run's name starts with its time, to the second. */
enum { RUN_TIME_LENGTH = sizeof "YYYYMMDD-HHMMSS" - 1 };

struct search {
    struct format_identity own;
    char root[OS_PATH_BYTES];
    uint64_t found_ns;
    struct observer_snapshot *found;
};

/* A forked worker is not a run of the program, and most end without a word. */
static bool is_later_run_of_ours(const struct search *search, const struct format_header *header)
{
    const struct format_identity *identity = &header->identity;
    return memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic) == 0 &&
           header->version == FORMAT_VERSION && !(header->flags & FORMAT_FORKED) &&
           identity->wall_ns > search->found_ns &&
           strncmp(identity->title, search->own.title, sizeof identity->title) == 0;
}

static void consider_record(struct search *search, int folder, const char *name)
{
    int descriptor = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return;
    }
    struct stat status;
    bool usable = fstat(descriptor, &status) == 0 && status.st_size >= FORMAT_BLOCK_BYTES &&
                  !os_file_in_use(descriptor);
    size_t size = usable ? (size_t)status.st_size : 0;
    struct format_header *header =
        usable ? mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0) : MAP_FAILED;
    close(descriptor);
    if (header == MAP_FAILED) {
        return;
    }
    if (is_later_run_of_ours(search, header)) {
        observer_snapshot_free(search->found);
        search->found = observer_snapshot_read(header, size, false);
        search->found_ns = header->identity.wall_ns;
    }
    munmap(header, size);
}

static void consider_run(struct search *search, const char *name)
{
    char path[OS_PATH_BYTES + 260];
    snprintf(path, sizeof path, "%s/%s", search->root, name);
    DIR *run = opendir(path);
    if (!run) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(run));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (suffix && strcmp(suffix, FORMAT_SUFFIX) == 0) {
            consider_record(search, dirfd(run), entry->d_name);
        }
    }
    closedir(run);
}

static void search_newest_first(struct search *search)
{
    struct dirent **runs = NULL;
    int count = scandir(search->root, &runs, NULL, alphasort);
    for (int at = count - 1; at >= 0; at--) {
        if (search->found &&
            strncmp(runs[at]->d_name, runs[at + 1]->d_name, RUN_TIME_LENGTH) != 0) {
            break;
        }
        if (runs[at]->d_name[0] != '.') {
            consider_run(search, runs[at]->d_name);
        }
    }
    for (int at = 0; at < count; at++) {
        free(runs[at]);
    }
    free(runs);
}

static int begin_search(struct search *search)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    search->own = record->header->identity;
    snprintf(search->root, sizeof search->root, "%s", process_run_path());
    process_unlock(record);
    char *slash = strrchr(search->root, '/');
    if (slash) {
        *slash = '\0';
    }
    return slash ? MEMTALLY_OK : MEMTALLY_ERROR_NO_RUN;
}

static int take_over(const struct observer_snapshot *snapshot)
{
    int error;
    struct observer *observer = observer_lock(&error);
    if (!observer) {
        return error;
    }
    for (size_t at = 0; !observer->has_previous_run && at <= snapshot->event_count; at++) {
        bool is_last = at == snapshot->event_count;
        if (is_last || !snapshot->events[at].taken) {
            queue_stage(observer, is_last ? &snapshot->ending : &snapshot->events[at].event, 0, 0);
            observer_commit(observer);
        }
    }
    observer->has_previous_run = true;
    observer_unlock(observer);
    return MEMTALLY_OK;
}

int memtally_previous_run(struct memtally_event *event)
{
    int saved_errno = errno;
    struct search search = {0};
    int error = begin_search(&search);
    if (!error) {
        search_newest_first(&search);
        error = search.found ? take_over(search.found) : MEMTALLY_ERROR_NO_RUN;
    }
    if (!error && event) {
        *event = search.found->ending;
    }
    observer_snapshot_free(search.found);
    errno = saved_errno;
    return error;
}
