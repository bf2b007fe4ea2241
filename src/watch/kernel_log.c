#include "watch/kernel_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "watch/internal.h"

/* The kernel gives the first pid namespace this inode number. The log uses its pids. */
#define FIRST_PID_NAMESPACE 0xEFFFFFFCU

/* The log's clock is not quite ours, and the two drift apart by up to 500 parts in a million. */
static uint64_t earliest_us(uint64_t since_ns)
{
    return bytes_over(since_ns, SECOND_NS + since_ns / 2000) / 1000;
}

enum watch_log kernel_log_search(uint32_t pid, uint64_t since_ns)
{
    struct stat facts;
    if (stat("/proc/self/ns/pid", &facts) != 0 || facts.st_ino != FIRST_PID_NAMESPACE) {
        return WATCH_LOG_UNREADABLE;
    }
    int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (log < 0) {
        return WATCH_LOG_UNREADABLE;
    }
    char wanted[48];
    snprintf(wanted, sizeof wanted, ": Killed process %u (", pid);
    enum watch_log found = WATCH_LOG_UNREADABLE;
    /* Each read gives one "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT". EPIPE means some were lost.
     */
    char line[8192];
    for (ssize_t got; (got = read(log, line, sizeof line - 1)) > 0 || (got && errno == EPIPE);) {
        line[got > 0 ? got : 0] = '\0';
        char *rest = line;
        bool from_kernel = strtoul(strsep(&rest, ","), NULL, 10) < 8;
        strsep(&rest, ",");
        if (!rest || !from_kernel || strtoull(rest, NULL, 10) < earliest_us(since_ns)) {
            continue;
        }
        if (strstr(rest, wanted)) {
            found = WATCH_LOG_OOM_KILLED;
        } else if (strstr(rest, "Killed process ") && found == WATCH_LOG_UNREADABLE) {
            found = WATCH_LOG_SILENT;
        }
    }
    close(log);
    return found;
}
