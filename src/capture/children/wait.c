/*
 * Only a parent learns how its child ended, so these pass the news on to the run file. They run
 * in SIGCHLD handlers, and use nothing that is not async-signal-safe.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/capture.h"
#include "watch/reaped.h"

static long open_in(long folder, const char *path, int flags)
{
    return syscall(SYS_openat, folder, path, flags | O_CLOEXEC);
}

static void pass_on(pid_t pid, int status, const struct rusage *usage)
{
    if (pid <= 0 || !(WIFEXITED(status) || WIFSIGNALED(status)) || !*process_run_path()) {
        return;
    }
    int saved_errno = errno;
    struct watch_reaped reaped = reaped_from(pid, status, usage);
    size_t offset =
        offsetof(struct watch_header, reaped) + reaped.pid % WATCH_REAPED_SLOTS * sizeof reaped;
    /* Writing past the limit raises SIGXFSZ, even inside a file that is longer already. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= WATCH_HEADER_BYTES) {
        long folder = open_in(AT_FDCWD, process_run_path(), O_PATH | O_DIRECTORY);
        long file = open_in(folder, WATCH_FILE_NAME, O_WRONLY | O_NOFOLLOW);
        syscall(SYS_pwrite64, file, &reaped, sizeof reaped, offset);
        syscall(SYS_close, file);
        syscall(SYS_close, folder);
    }
    errno = saved_errno;
}

static pid_t (*next_wait4)(pid_t, int *, int, struct rusage *);
static int (*next_waitid)(idtype_t, id_t, siginfo_t *, int);

__attribute__((constructor)) static void find_next(void)
{
    next_wait4 = dlsym_real(RTLD_NEXT, "wait4");
    next_waitid = dlsym_real(RTLD_NEXT, "waitid");
}

static pid_t wait_and_pass_on(pid_t pid, int *status, int options, struct rusage *usage)
{
    int own_status = 0;
    struct rusage own_usage;
    status = status ? status : &own_status;
    usage = usage ? usage : &own_usage;
    /* Other libraries' constructors may run before ours. */
    pid_t child = next_wait4 ? next_wait4(pid, status, options, usage)
                             : (pid_t)syscall(SYS_wait4, pid, status, options, usage);
    if (child > 0) {
        pass_on(child, *status, usage);
    }
    return child;
}

CAPTURE_EXPORT pid_t wait(int *status)
{
    return wait_and_pass_on(-1, status, 0, NULL);
}

CAPTURE_EXPORT pid_t waitpid(pid_t pid, int *status, int options)
{
    return wait_and_pass_on(pid, status, options, NULL);
}

CAPTURE_EXPORT pid_t wait3(int *status, int options, struct rusage *usage)
{
    return wait_and_pass_on(-1, status, options, usage);
}

CAPTURE_EXPORT pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
    return wait_and_pass_on(pid, status, options, usage);
}

CAPTURE_EXPORT int waitid(idtype_t type, id_t id, siginfo_t *child, int options)
{
    int result = next_waitid ? next_waitid(type, id, child, options)
                             : (int)syscall(SYS_waitid, type, id, child, options, NULL);
    if (result != 0 || !child) {
        return result;
    }
    if (child->si_code == CLD_EXITED) {
        pass_on(child->si_pid, W_EXITCODE(child->si_status, 0), NULL);
    } else if (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED) {
        pass_on(child->si_pid, W_EXITCODE(0, child->si_status), NULL);
    }
    return result;
}
