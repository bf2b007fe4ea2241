#include "reader/run.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/os.h"
#include "runs/runs.h"
#include "support/memory.h"

static void add_file(struct reader_run *run, const char *path)
{
    struct reader_file *file = must_allocate(1, sizeof *file);
    /* The supervisor removes the records of workers that finished long ago. */
    if (!reader_file_open(file, path) && access(path, F_OK) != 0 && errno == ENOENT) {
        reader_file_close(file);
        free(file);
        return;
    }
    *APPEND(run->files, run->file_count) = file;
}

static void add_entry(struct reader_run *run, const char *name)
{
    const char *suffix = strrchr(name, '.');
    size_t prefix_length = strlen(RUNS_UNRECORDED_PREFIX);
    if (suffix && strcmp(suffix, FORMAT_SUFFIX) == 0) {
        char *path = must_format("%s/%s", run->path, name);
        add_file(run, path);
        free(path);
    } else if (strncmp(name, RUNS_UNRECORDED_PREFIX, prefix_length) == 0) {
        *APPEND(run->unrecorded, run->unrecorded_count) =
            (int)strtol(name + prefix_length, NULL, 10);
    }
}

static int by_opening(const void *left, const void *right)
{
    const struct reader_file *first = *(struct reader_file *const *)left;
    const struct reader_file *second = *(struct reader_file *const *)right;
    uint64_t first_ns = first->record.identity.monotonic_ns;
    uint64_t second_ns = second->record.identity.monotonic_ns;
    if (first_ns != second_ns) {
        return first_ns < second_ns ? -1 : 1;
    }
    return strcmp(first->path, second->path);
}

static void add_folder(struct reader_run *run, DIR *folder)
{
    run->watch = reader_watch_open(run->path);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        add_entry(run, entry->d_name);
    }
    if (run->file_count) {
        qsort(run->files, run->file_count, sizeof *run->files, by_opening);
    }
}

struct reader_run *reader_run_open(const char *path, char **error)
{
    char *absolute = realpath(path, NULL);
    DIR *folder = absolute ? opendir(absolute) : NULL;
    if (!folder && (!absolute || errno != ENOTDIR)) {
        *error = must_format("cannot open %s: %s", path, strerror(errno));
        free(absolute);
        return NULL;
    }
    struct reader_run *run = must_allocate(1, sizeof *run);
    run->path = absolute;
    run->id = basename(absolute);
    if (folder) {
        add_folder(run, folder);
        closedir(folder);
    } else {
        add_file(run, absolute);
    }
    run->read_ns = os_monotonic_ns();
    return run;
}

void reader_run_close(struct reader_run *run)
{
    for (size_t at = 0; at < run->file_count; at++) {
        reader_file_close(run->files[at]);
        free(run->files[at]);
    }
    reader_watch_free(run->watch);
    free(run->files);
    free(run->unrecorded);
    free(run->path);
    free(run);
}
