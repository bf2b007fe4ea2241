#include "capture/watcher.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/capture.h"

enum { GO_BETWEEN_STACK_BYTES = 256 * 1024 };

/* Runs in a child that shares our memory but has descriptors of its own, and exits at once. */
static int go_between(void *context)
{
    char *const *arguments = context;
    syscall(SYS_close_range, 0, ~0U, 0);
    for (int stream = 0; stream < 3; stream++) {
        syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    }
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    return posix_spawn(NULL, arguments[0], NULL, &attributes, arguments, environ);
}

/* The watcher is an orphan, and the go-between sends no SIGCHLD, so wait() sees neither. */
void watcher_spawn(const char *run)
{
    Dl_info library;
    const char *slash = dladdr(&capture_started, &library) ? strrchr(library.dli_fname, '/') : NULL;
    char *stack = slash ? os_allocate(GO_BETWEEN_STACK_BYTES) : NULL;
    if (!stack) {
        return;
    }
    char program[OS_PATH_BYTES];
    char pid[16];
    snprintf(program, sizeof program, "%.*s/../bin/memtally", (int)(slash - library.dli_fname),
             library.dli_fname);
    snprintf(pid, sizeof pid, "%d", getpid());
    char *arguments[] = {program, "watch", pid, (char *)run, NULL};

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int child =
        clone(go_between, stack + GO_BETWEEN_STACK_BYTES, CLONE_VM | CLONE_VFORK, arguments);
    if (child > 0) {
        syscall(SYS_wait4, child, NULL, __WCLONE, NULL);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    os_release(stack, GO_BETWEEN_STACK_BYTES);
}
