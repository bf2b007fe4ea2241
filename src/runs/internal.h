#ifndef MEMTALLY_RUNS_INTERNAL_H
#define MEMTALLY_RUNS_INTERNAL_H

#include "runs/runs.h"

/* NULL if it is unset or empty. */
const char *runs_setting(const char *name);
/* Returns false if the path is too long. */
bool runs_join(char path[OS_PATH_BYTES], const char *folder, const char *name);
int runs_make_folders(char *path);
bool runs_ends_with(const char *name, const char *ending);
/* Whether memtally makes files of this name in a run. */
bool runs_is_own_file(const char *name);
/* Whether live runs must be kept somewhere other than `root`. */
bool runs_needs_local(const char *root);

#endif
