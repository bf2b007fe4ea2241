/* Clocks, waiting, and facts about this process. */
#include <crt_externs.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysctl.h>
#include <time.h>
#include <unistd.h>

#include "os/machine.h"
#include "os/os.h"

const char *os_error_text(int error)
{
    /* strerror allocates for a number that it does not know. */
    return error >= 0 && error < sys_nerr ? sys_errlist[error] : "Unknown error";
}

uint64_t os_monotonic_ns(void)
{
    return clock_gettime_nsec_np(CLOCK_MONOTONIC_RAW);
}

uint64_t os_wall_ns(void)
{
    return clock_gettime_nsec_np(CLOCK_REALTIME);
}

/* Yielding does not help a holder of a lower quality of service; sleeping does. */
void os_back_off(unsigned attempt)
{
    if (attempt >= 8) {
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    } else if (attempt) {
        sched_yield();
    }
}

bool os_prepare_thread_fence(void)
{
    return false;
}

void os_thread_fence(void)
{
}

uint32_t os_process_id(void)
{
    return (uint32_t)getpid();
}

void os_identify(struct format_identity *identity)
{
    identity->pid = os_process_id();
    identity->parent_pid = (uint32_t)getppid();
    identity->pid_namespace = FORMAT_UNKNOWN;
    identity->wall_ns = os_wall_ns();
    identity->monotonic_ns = os_monotonic_ns();

    struct kinfo_proc process;
    int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, getpid()};
    bool known = sysctl(name, 4, &process, &(size_t){sizeof process}, NULL, 0) == 0;
    const struct timeval *start = &process.kp_proc.p_starttime;
    identity->start_ticks =
        known ? (uint64_t)start->tv_sec * 1000000 + (uint64_t)start->tv_usec : FORMAT_UNKNOWN;
    sysctlbyname("kern.bootsessionuuid", identity->boot_id, &(size_t){sizeof identity->boot_id - 1},
                 NULL, 0);
    gethostname(identity->host, sizeof identity->host - 1);
    os_device_class(identity->device_class, sizeof identity->device_class);
    if (!getcwd(identity->directory, sizeof identity->directory)) {
        identity->directory[0] = '\0';
    }
}

size_t os_arguments(char *buffer, size_t size)
{
    size_t length = 0;
    buffer[0] = '\0';
    for (char **argument = *_NSGetArgv(); argument && *argument && length < size; argument++) {
        length += strlcpy(buffer + length, *argument, size - length) + 1;
    }
    return length < size ? length : size - 1;
}

/* There is no preloaded copy to share with, and Mach-O wants even a weak symbol defined. */
void *memtally_shared_process(const char *build)
{
    (void)build;
    return NULL;
}
