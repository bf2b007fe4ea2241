/* Turns what a user typed for RUN into a path. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reader/run.h"
#include "runs/runs.h"
#include "support/memory.h"

static int newest_first(const void *left, const void *right)
{
    const struct reader_run_entry *first = left;
    const struct reader_run_entry *second = right;
    return strcmp(second->id, first->id);
}

static void index_entry(struct reader_run_index *index, int folder, const char *name)
{
    struct stat status;
    if (runs_is_name(name) && fstatat(folder, name, &status, 0) == 0 && S_ISDIR(status.st_mode)) {
        char *path = must_format("%s/%s", index->root, name);
        *APPEND(index->entries, index->count) = (struct reader_run_entry){path, basename(path)};
    }
}

struct reader_run_index *reader_index_runs(char **error)
{
    char root[OS_PATH_BYTES];
    if (runs_root(NULL, root) != 0) {
        *error = must_format("cannot tell where runs are kept; set MEMTALLY_DIR");
        return NULL;
    }
    DIR *folder = opendir(root);
    if (!folder && errno != ENOENT) {
        *error = must_format("cannot list the runs in %s: %s", root, strerror(errno));
        return NULL;
    }
    struct reader_run_index *index = must_allocate(1, sizeof *index);
    index->root = must(strdup(root));
    if (folder) {
        for (const struct dirent *entry; (entry = readdir(folder));) {
            index_entry(index, dirfd(folder), entry->d_name);
        }
        closedir(folder);
    }
    if (index->count) {
        qsort(index->entries, index->count, sizeof *index->entries, newest_first);
    }
    return index;
}

void reader_index_free(struct reader_run_index *index)
{
    for (size_t at = 0; at < index->count; at++) {
        free(index->entries[at].path);
    }
    free(index->entries);
    free(index->root);
    free(index);
}

/* A recording process has a file of its run mapped for writing, wherever its runs are kept. */
static const char *run_in_mapping(char *line)
{
    if (fnmatch("* rw-s */*/*", line, 0) != 0) {
        return NULL;
    }
    *strrchr(line, '/') = '\0';
    return runs_is_name(basename(line)) ? strchr(line, '/') : NULL;
}

/* One that has had nothing to record yet has only been told where its run is. */
static const char *run_in_variable(char *variable)
{
    size_t length = strlen(RUNS_VARIABLE "=");
    return strncmp(variable, RUNS_VARIABLE "=", length) == 0 ? variable + length : NULL;
}

static char *search_process(const char *pid, const char *file, int separator,
                            const char *(*run_in)(char *entry))
{
    char *path = must_format("/proc/%s/%s", pid, file);
    FILE *entries = fopen(path, "re");
    free(path);
    if (!entries) {
        return NULL;
    }
    const char *run = NULL;
    char *entry = NULL;
    for (size_t size = 0; !run && getdelim(&entry, &size, separator, entries) > 0;) {
        run = run_in(entry);
    }
    path = run ? must(strdup(run)) : NULL;
    free(entry);
    fclose(entries);
    return path;
}

static char *run_of_process(const char *pid)
{
    char *run = search_process(pid, "maps", '\n', run_in_mapping);
    return run ? run : search_process(pid, "environ", '\0', run_in_variable);
}

static char *find_by_id(const struct reader_run_index *index, const char *name, char **error)
{
    const struct reader_run_entry *found = NULL;
    size_t matches = 0;
    for (size_t at = 0; at < index->count && *name; at++) {
        if (strncmp(index->entries[at].id, name, strlen(name)) == 0) {
            found = &index->entries[at];
            matches++;
        }
    }
    if (matches == 1) {
        return must(strdup(found->path));
    }
    if (matches) {
        *error = must_format("%zu runs start with '%s'; `memtally ls` lists them", matches, name);
    } else {
        *error = must_format("'%s' is not a run in %s, a path, or the pid of a process that is "
                             "being recorded; `memtally ls` lists the runs",
                             name, index->root);
    }
    return NULL;
}

char *reader_find_run(const char *name, char **error)
{
    bool is_number = name && *name && !name[strspn(name, "0123456789")];
    char *path = is_number ? run_of_process(name) : NULL;
    if (path) {
        return path;
    }
    if (name && (strchr(name, '/') || access(name, F_OK) == 0)) {
        return must(strdup(name));
    }
    struct reader_run_index *index = reader_index_runs(error);
    if (!index) {
        return NULL;
    }
    if (name) {
        path = find_by_id(index, name, error);
    } else if (index->count) {
        path = must(strdup(index->entries[0].path));
    } else {
        *error = must_format("there are no runs in %s; start one with `memtally run -- COMMAND`",
                             index->root);
    }
    reader_index_free(index);
    return path;
}
