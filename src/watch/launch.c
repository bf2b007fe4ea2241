#include "watch/launch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void launch_prepare(struct launch *launch)
{
    /* A file of ours must not take the number of a closed stream. The command finds it closed. */
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        if (fcntl(stream, F_GETFD) < 0) {
            open("/dev/null", O_RDWR | O_CLOEXEC);
        }
    }
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &launch->mask);
    /* With SIGCHLD ignored, the kernel would throw the command's status away. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &launch->on_child);
}

int launch_exec(const struct launch *launch, char **command)
{
    sigaction(SIGCHLD, &launch->on_child, NULL);
    sigprocmask(SIG_SETMASK, &launch->mask, NULL);
    execvp(command[0], command);
    return errno;
}

pid_t launch_start(const struct launch *launch, char **command)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t pid = fork();
    int error = pid < 0 ? errno : 0;
    if (pid == 0) {
        error = launch_exec(launch, command);
        (void)!write(ends[1], &error, sizeof error);
        _exit(127);
    }
    close(ends[1]);
    if (pid > 0 && read(ends[0], &error, sizeof error) > 0) {
        waitpid(pid, NULL, 0);
    }
    close(ends[0]);
    errno = error;
    return error ? -1 : pid;
}

void launch_release_descriptors(void)
{
    /* Ours are all close-on-exec, which one that came through an exec cannot be. */
    DIR *folder = opendir("/proc/self/fd");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO && fcntl(descriptor, F_GETFD) == 0) {
            close(descriptor);
        }
    }
    if (folder) {
        closedir(folder);
    }
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing >= 0) {
        dup2(nothing, STDIN_FILENO);
        dup2(nothing, STDOUT_FILENO);
        close(nothing);
    }
}

void launch_accept_signals(const struct launch *launch)
{
    sigset_t signals;
    sigfillset(&signals);
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0) {
    }
    signals = launch->mask;
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGTTOU);
    sigaddset(&signals, SIGXFSZ);
    sigprocmask(SIG_SETMASK, &signals, NULL);
}

int launch_end_like(int status)
{
    if (!WIFSIGNALED(status)) {
        return WEXITSTATUS(status);
    }
    /* The limit alone does not stop a core that is piped to a program. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    prctl(PR_SET_DUMPABLE, 0);
    int number = WTERMSIG(status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    kill(getpid(), number);
    /* Process 1 cannot signal itself. */
    return 128 + number;
}
