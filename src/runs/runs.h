/*
 * The directory of runs. Each run is a folder that holds one record for each process. On a file
 * system that is unsafe to map, a live run is a symbolic link to a folder on a local one.
 */
#ifndef MEMTALLY_RUNS_H
#define MEMTALLY_RUNS_H

#include "os/os.h"

/* Names the run that a process belongs to. `memtally run` sets it. */
#define RUNS_VARIABLE "MEMTALLY_RUN"
/* With an errno value appended: an empty file that says that some process could not record. */
#define RUNS_UNRECORDED_PREFIX "unrecorded-"

/* ---- runs.c ---- */

/* Copies the folder that runs are kept in: `chosen` unless NULL. Returns 0 or an errno value. */
int runs_root(const char *chosen, char root[OS_PATH_BYTES]);
/* Makes the private folder of a new run, and copies its absolute path. Returns 0 or an errno. */
int runs_create_unpruned(const char *chosen_root, char run[OS_PATH_BYTES]);
/* The same, and then prunes. */
int runs_create(const char *chosen_root, char run[OS_PATH_BYTES]);
/* Whether memtally could have given a run this name. strcmp sorts names by their start. */
bool runs_is_name(const char *name);

enum runs_mark {
    /* Someone has been told how the run ended. */
    RUNS_REPORTED,
    RUNS_SHIPPED,
    /* On the root: runs here get shipped, so those that have not been are spared longer. */
    RUNS_SHIPPING,
};

void runs_mark(const char *folder, enum runs_mark mark);
bool runs_has_mark(const char *folder, enum runs_mark mark);

/* ---- status.c ---- */

enum runs_state {
    RUNS_LIVE,
    /* It is unfinished on another host, or cannot be read, so it may be live. */
    RUNS_OUT_OF_SIGHT,
    RUNS_CLEAN,
    RUNS_ENDED_BADLY,
};

struct runs_status {
    enum runs_state state;
    uint64_t disk_bytes;
    char title[sizeof((struct format_identity){0}).title];
};

/* `here` is from os_identify. */
void runs_inspect(const char *run, const struct format_identity *here, struct runs_status *status);

/* ---- prune.c ---- */

/*
 * Deletes finished runs until the rest fit the budget, and calls `visit`, unless NULL, for each
 * of the rest. If a setting is not a number, deletes nothing and returns its name; else NULL.
 */
const char *runs_prune(const char *chosen_root,
                       void (*visit)(const char *run, const struct runs_status *status,
                                     void *context),
                       void *context);
/* Deletes memtally's own files in a run. Returns whether that emptied its folder, now gone. */
bool runs_remove(const char *run);
/* How many runs have ever been pruned from a root marked RUNS_SHIPPING before they were shipped. */
uint64_t runs_pruned_unshipped(const char *root);

/* ---- local.c ---- */

/* Copies the path of this user's private folder on a local file system. Returns 0 or an errno. */
int runs_local_folder(char folder[OS_PATH_BYTES]);
/* The same for a root inside that folder, for when the usual root cannot be written. */
int runs_spare_root(char root[OS_PATH_BYTES]);
/* Whether `run` is a link that memtally made on this host; if so, copies where it leads. */
bool runs_is_linked(const char *run, char local[OS_PATH_BYTES]);
/* Replaces a run's link by a copy. Returns 0, or an errno value (EBUSY while it is live). */
int runs_copy_back(const char *run);

#endif
