/* The directory of runs. Each run is a folder that holds one record for each process. */
#ifndef MEMTALLY_RUNS_H
#define MEMTALLY_RUNS_H

#include "os/os.h"

/* Copies the folder that runs are kept in: `chosen` unless NULL. Returns 0 or an errno value. */
int runs_root(const char *chosen, char root[OS_PATH_BYTES]);

/* Makes the private folder of a new run, and copies its absolute path. Returns 0 or an errno. */
int runs_create(const char *chosen_root, char run[OS_PATH_BYTES]);

#endif
