/* Starting the command just as a shell would have, and ending just as it did. */
#ifndef MEMTALLY_WATCH_LAUNCH_H
#define MEMTALLY_WATCH_LAUNCH_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define LAUNCH_LIBRARY_NAME "libmemtally-capture.so"

/* What this process inherited, for the command to inherit in turn. */
struct launch {
    sigset_t mask;
    struct sigaction on_child;
};

/* Comes before any file is opened. From here on, every signal is blocked. */
void launch_prepare(struct launch *launch);
/* Puts the capture library first in LD_PRELOAD. Returns 0 or an errno value. */
int launch_preload(void);
/* Becomes the command. Returns an errno value if that fails. */
int launch_exec(const struct launch *launch, char **command);
/* Returns the pid once the command has been executed, or -1 with errno set. */
pid_t launch_start(const struct launch *launch, char **command);
/* Closes what was inherited, but for stderr, so that the other ends see only the command. */
void launch_release_descriptors(void);
/* Drops pending signals and accepts new ones again, but for those that writing can raise. */
void launch_accept_signals(const struct launch *launch);
/* Dies of the signal in a wait status, if there is one and it can. Returns the exit status. */
int launch_end_like(int status);

/* The enum watch_process_flag that says why a library cannot be preloaded into it, or 0. */
uint32_t launch_obstacle_in_file(const char *path);
uint32_t launch_obstacle_in_command(const char *name);

#endif
