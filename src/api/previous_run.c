/* Finds the records that this program left before, and takes over their events. */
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

struct search {
    struct format_identity own;
    char root[OS_PATH_BYTES];
    int error;
    uint64_t latest_ns;
    struct memtally_event latest;
};

static bool is_ours(const struct search *search, const struct format_header *header)
{
    return memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic) == 0 &&
           header->version == FORMAT_VERSION &&
           strncmp(header->identity.title, search->own.title, sizeof search->own.title) == 0;
}

static void queue_events(struct observer *observer, const struct observer_snapshot *snapshot,
                         bool with_ending)
{
    for (size_t at = 0; at < snapshot->event_count + with_ending; at++) {
        bool is_ending = at == snapshot->event_count;
        if (is_ending || !snapshot->events[at].taken) {
            queue_stage(observer, is_ending ? &snapshot->ending : &snapshot->events[at].event, 0,
                        0);
            observer_commit(observer);
        }
    }
    if (snapshot->untold_losses) {
        struct memtally_event event = observer_new_event(observer);
        event.process_id = snapshot->ending.process_id;
        event.event_id = observer_count_lost(&snapshot->losses) - snapshot->untold_losses + 1;
        queue_tell_of_losses(observer, event, snapshot->untold_losses);
    }
}

/* What would not fit is left for a later call, unless it would not fit in an empty queue. */
static void take_over(struct search *search, const struct observer_snapshot *snapshot,
                      struct format_header *header)
{
    int error;
    struct observer *observer = observer_lock(&error);
    if (!observer) {
        search->error = error;
        return;
    }
    size_t wanted = 2;
    for (size_t at = 0; at < snapshot->event_count; at++) {
        wanted += !snapshot->events[at].taken;
    }
    unsigned backlog = queue_backlog(observer);
    bool fits = !backlog || backlog + wanted <= OBSERVER_QUEUE_LENGTH;
    /* Of instances that start together, one wins. */
    if (fits && !(atomic_fetch_or(&header->flags, FORMAT_TAKEN_OVER) & FORMAT_TAKEN_OVER)) {
        /* Most forked workers end without a word, so vanishing counts only inside a span. */
        queue_events(observer, snapshot,
                     !(header->flags & FORMAT_FORKED) ||
                         (snapshot->span_count && !snapshot->ending.success));
    }
    observer_unlock(observer);
}

static void consider_ours(struct search *search, struct format_header *header, size_t size)
{
    uint32_t flags = header->flags;
    bool is_latest = !(flags & FORMAT_FORKED) && header->identity.wall_ns > search->latest_ns;
    bool is_new = !(flags & FORMAT_TAKEN_OVER);
    struct observer_snapshot *snapshot =
        is_latest || is_new ? observer_snapshot_read(header, size, false) : NULL;
    if (snapshot && is_latest) {
        search->latest_ns = header->identity.wall_ns;
        search->latest = snapshot->ending;
    }
    if (snapshot && is_new) {
        take_over(search, snapshot, header);
    }
    observer_snapshot_free(snapshot);
}

static void consider_record(struct search *search, int folder, const char *name)
{
    int descriptor = openat(folder, name, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0) {
        return;
    }
    struct stat status;
    bool usable = fstat(descriptor, &status) == 0 && status.st_size >= FORMAT_BLOCK_BYTES &&
                  !os_file_in_use(descriptor);
    size_t size = usable ? (size_t)status.st_size : 0;
    struct format_header *header =
        usable ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
    close(descriptor);
    if (header == MAP_FAILED) {
        return;
    }
    if (is_ours(search, header)) {
        consider_ours(search, header, size);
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

int memtally_previous_run(struct memtally_event *event)
{
    int saved_errno = errno;
    struct search search = {0};
    int error = begin_search(&search);
    if (!error) {
        search_newest_first(&search);
        error = search.latest_ns ? search.error : MEMTALLY_ERROR_NO_RUN;
    }
    if (!error && event) {
        *event = search.latest;
    }
    errno = saved_errno;
    return error;
}
