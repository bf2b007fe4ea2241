/* The supervisor: watches a tree of processes from outside, and writes the run file. */
#ifndef MEMTALLY_WATCH_SUPERVISOR_H
#define MEMTALLY_WATCH_SUPERVISOR_H

#include <stdbool.h>
#include <sys/resource.h>
#include <sys/types.h>
#include <time.h>

#include "watch/format.h"

struct supervisor;

/* Creates the run file. Returns NULL and sets errno on failure. */
struct supervisor *supervisor_open(const char *run, const char *title, uint32_t flags);
/* Starts watching the command. `helper`, unless 0, is a child of ours that is no part of it. */
void supervisor_follow(struct supervisor *supervisor, pid_t command, uint32_t process_flags,
                       pid_t helper);
/* Takes a sample if one is due. Returns how long to wait for the next. */
struct timespec supervisor_tick(struct supervisor *supervisor);
/* Passes on what wait4 said of a child that has ended. */
void supervisor_reaped(struct supervisor *supervisor, pid_t pid, int status,
                       const struct rusage *usage);
/* Whether the command has ended, or cannot be watched. */
bool supervisor_is_over(const struct supervisor *supervisor);
/* Takes the last sample, and notes the command's end. */
void supervisor_finish(struct supervisor *supervisor);
/* Lets go of the run file, after which the run is no longer live. */
void supervisor_close(struct supervisor *supervisor);

#endif
