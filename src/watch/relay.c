#include "watch/relay.h"

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/linux/cgroup.h"

enum {
    /* Any other request is a signal's number. */
    WAKE_ME_WITH_THE_COMMAND = 0,
    /* Service managers and batch systems signal a job's processes one by one. */
    STRAGGLER_NS = 10 * 1000 * 1000,
    STOPPED_POLL_MS = 100,
    ANSWER_MS = 2000,
};

static sigset_t set_of(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static bool is_stopped(pid_t pid)
{
    char text[256];
    cgroup_read_process_file("", (uint32_t)pid, "stat", text, sizeof text);
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] && name_end[2] == 'T';
}

static bool is_readable(int socket, int milliseconds)
{
    return poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, milliseconds) > 0;
}

/* Someone may continue or kill the command alone, which a stopped supervisor would never see. */
static void wake_with_command(int socket, pid_t supervisor, pid_t command)
{
    while (!is_readable(socket, STOPPED_POLL_MS)) {
        if (!is_stopped(command)) {
            kill(supervisor, SIGCONT);
        }
    }
}

static _Noreturn void be_witness(int socket, pid_t supervisor, pid_t command, char *arguments)
{
    /* Whoever picks processes by name must pick the witness only along with the command. */
    prctl(PR_SET_NAME, "signal-witness");
    memset(program_invocation_name, 0, (size_t)(arguments - program_invocation_name));
    close(STDERR_FILENO);
    for (unsigned char request; read(socket, &request, 1) == 1;) {
        if (request == WAKE_ME_WITH_THE_COMMAND) {
            wake_with_command(socket, supervisor, command);
            continue;
        }
        sigset_t wanted = set_of(request);
        bool answer = sigtimedwait(&wanted, NULL, &(struct timespec){.tv_nsec = STRAGGLER_NS}) > 0;
        send(socket, &answer, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

void relay_open(struct relay *relay, pid_t command, char *arguments)
{
    *relay = (struct relay){.command = command, .socket = -1};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return;
    }
    pid_t supervisor = getpid();
    pid_t witness = fork();
    if (witness == 0) {
        close(ends[0]);
        be_witness(ends[1], supervisor, command, arguments);
    }
    close(ends[1]);
    relay->socket = ends[0];
    relay->witness = witness > 0 ? witness : 0;
}

static bool tell_witness(const struct relay *relay, int request)
{
    return send(relay->socket, &(unsigned char){(unsigned char)request}, 1, MSG_NOSIGNAL) == 1;
}

static bool went_to_group(const struct relay *relay, const siginfo_t *signal)
{
    bool answer;
    while (recv(relay->socket, &answer, 1, MSG_DONTWAIT) == 1) {
        /* That one came too late for an earlier question. */
    }
    if (tell_witness(relay, signal->si_signo) && is_readable(relay->socket, ANSWER_MS) &&
        read(relay->socket, &answer, 1) == 1) {
        return answer;
    }
    /* With no witness, assume that only terminals signal the group. */
    return signal->si_code == SI_KERNEL;
}

void relay_pass_on(const struct relay *relay, const siginfo_t *signal)
{
    pid_t sender = signal->si_code <= 0 ? signal->si_pid : 0;
    if (sender && (sender == getpid() || sender == relay->witness)) {
        return;
    }
    int number = signal->si_signo;
    if (went_to_group(relay, signal)) {
        /* Had it been in our place as the leader, its own new group would have been this one. */
        if (getpgid(relay->command) == relay->command && getpgrp() == getpid()) {
            kill(-relay->command, number);
        }
    } else if (sender == relay->command) {
        /* It meant to signal its parent. Outside our pid namespace, that is 0. */
        if (getppid() > 0) {
            kill(getppid(), number);
        }
    } else if (signal->si_code == SI_QUEUE) {
        sigqueue(relay->command, number, signal->si_value);
    } else {
        kill(relay->command, number);
    }
}

void relay_stop_too(const struct relay *relay, int number)
{
    if (!tell_witness(relay, WAKE_ME_WITH_THE_COMMAND) && number == SIGSTOP) {
        return;
    }
    /* Raising it while it is blocked merges it with the copy that the terminal may have sent. */
    sigset_t only = set_of(number);
    kill(getpid(), number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
    /* Any question ends the witness's watch. This one clears the signal from it too. */
    went_to_group(relay, &(siginfo_t){.si_signo = number});
}

void relay_close(struct relay *relay)
{
    if (relay->witness) {
        kill(relay->witness, SIGKILL);
        waitpid(relay->witness, NULL, 0);
    }
    if (relay->socket >= 0) {
        close(relay->socket);
    }
}
