#include "os/linux/proc.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "record/format.h"

/* Raw system calls are not cancellation points, which matters under the record's lock. */
size_t proc_read(const char *path, char *buffer, size_t size)
{
    size_t length = 0;
    long descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
        long got;
        while ((got = syscall(SYS_read, descriptor, buffer + length, size - 1 - length)) > 0) {
            length += (size_t)got;
        }
        syscall(SYS_close, descriptor);
    }
    buffer[length] = '\0';
    return length;
}

uint64_t proc_field(const char *text, const char *key)
{
    size_t length = strlen(key);
    for (const char *at = text; (at = strstr(at, key)); at += length) {
        if (at == text || at[-1] == '\n') {
            char *end;
            uint64_t value = strtoull(at + length, &end, 10);
            if (end != at + length) {
                return strncmp(end, " kB", 3) == 0 ? value * 1024 : value;
            }
        }
    }
    return FORMAT_UNKNOWN;
}

uint64_t proc_stat_field(const char *text, unsigned number)
{
    /* The second field is the program's name, which may hold spaces and brackets. */
    const char *at = strrchr(text, ')');
    for (unsigned field = 2; at && field < number; field++) {
        at = strchr(at + 1, ' ');
    }
    return at ? strtoull(at, NULL, 10) : FORMAT_UNKNOWN;
}
