/* Clocks, waiting, and facts about this process. */
#include <linux/membarrier.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/linux/proc.h"
#include "os/machine.h"
#include "os/os.h"

const char *os_error_text(int error)
{
    /* strerror may translate, which allocates. */
    const char *text = strerrordesc_np(error);
    return text ? text : "Unknown error";
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

uint64_t os_monotonic_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t os_wall_ns(void)
{
    return read_clock(CLOCK_REALTIME);
}

void os_back_off(unsigned attempt)
{
    if (attempt < 8) {
        for (unsigned spin = 0; spin < 2U << attempt; spin++) {
#if defined(__x86_64__)
            __builtin_ia32_pause();
#elif defined(__aarch64__)
            __asm__ volatile("isb");
#endif
        }
    } else if (attempt < 16) {
        sched_yield();
    } else {
        /* Yielding does not help a holder of lower priority; sleeping does. */
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 50000}, NULL);
    }
}

bool os_prepare_thread_fence(void)
{
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void os_thread_fence(void)
{
    /* A sandbox set up since then may refuse. No store stays in a buffer for ten milliseconds. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
        for (uint64_t start = os_monotonic_ns(); os_monotonic_ns() - start < 10000000;) {
            sched_yield();
        }
    }
}

uint32_t os_process_id(void)
{
    return (uint32_t)getpid();
}

void os_identify(struct format_identity *identity)
{
    char text[1024];
    struct stat status;
    identity->pid = os_process_id();
    identity->parent_pid = (uint32_t)getppid();
    identity->pid_namespace =
        stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : FORMAT_UNKNOWN;
    proc_read("/proc/self/stat", text, sizeof text);
    identity->start_ticks = proc_stat_field(text, 22);
    identity->wall_ns = os_wall_ns();
    identity->monotonic_ns = os_monotonic_ns();
    proc_read("/proc/sys/kernel/random/boot_id", identity->boot_id, sizeof identity->boot_id);
    identity->boot_id[strcspn(identity->boot_id, "\n")] = '\0';
    gethostname(identity->host, sizeof identity->host - 1);
    os_device_class(identity->device_class, sizeof identity->device_class);
    if (syscall(SYS_getcwd, identity->directory, sizeof identity->directory) < 0) {
        identity->directory[0] = '\0';
    }
}

size_t os_arguments(char *buffer, size_t size)
{
    /* /proc/self is the main thread, which shows no memory or arguments once it has left. */
    return proc_read("/proc/thread-self/cmdline", buffer, size);
}

struct format_resident os_resident(void)
{
    char status[4096];
    proc_read("/proc/thread-self/status", status, sizeof status);
    return (struct format_resident){
        .anonymous_bytes = proc_field(status, "RssAnon:"),
        .file_bytes = proc_field(status, "RssFile:"),
        .shared_bytes = proc_field(status, "RssShmem:"),
        .peak_bytes = proc_field(status, "VmHWM:"),
    };
}
