/*
 * Passing signals on to the command, each exactly once.
 *
 * The command shares the supervisor's process group, so that terminals and shells treat it as they
 * would without one. A signal to the group reaches it directly, and one to the supervisor alone
 * must be passed on, but the two look alike. So a third member of the group, the witness, does
 * nothing but say whether it got the signal too.
 */
#ifndef MEMTALLY_WATCH_RELAY_H
#define MEMTALLY_WATCH_RELAY_H

#include <signal.h>
#include <sys/types.h>

struct relay {
    pid_t command;
    pid_t witness; /* 0 if there is none */
    int socket;
};

/* `arguments` is the command's first word, in this process's original arguments. */
void relay_open(struct relay *relay, pid_t command, char *arguments);
void relay_pass_on(const struct relay *relay, const siginfo_t *signal);
/* Stops this process as the command was stopped, until either of them is continued. */
void relay_stop_too(const struct relay *relay, int number);
void relay_close(struct relay *relay);

#endif
