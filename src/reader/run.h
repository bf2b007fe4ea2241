/* Finds runs, and opens the files in one. */
#ifndef MEMTALLY_READER_RUN_H
#define MEMTALLY_READER_RUN_H

#include "reader/reader.h"
#include "reader/watch.h"

struct reader_run {
    char *path; /* absolute: a run's folder, or a single record */
    const char *id;
    /* In the order in which they were opened. Those that cannot be read have `record.error`. */
    struct reader_file **files;
    size_t file_count;
    /* Why some processes could not create a record, as errno values. */
    int *unrecorded;
    size_t unrecorded_count;
    /* NULL if nobody supervised the run. */
    struct reader_watch *watch;
    /* The monotonic time just after it was opened: "now", for whatever is still running. */
    uint64_t read_ns;
};

/* Where these fail, they return NULL and set `*error` to a sentence, which the caller frees. */

/* `name` is an id or the start of one, a path, a live pid, or NULL for the newest run. */
char *reader_find_run(const char *name, char **error);
struct reader_run *reader_run_open(const char *path, char **error);
void reader_run_close(struct reader_run *run);

struct reader_run_entry {
    char *path;
    const char *id;
};

struct reader_run_index {
    char *root;
    struct reader_run_entry *entries; /* newest first */
    size_t count;
};

/* A folder of runs that does not exist yet is an empty one. */
struct reader_run_index *reader_index_runs(char **error);
void reader_index_free(struct reader_run_index *index);

#endif
