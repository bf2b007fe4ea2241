#include "os/machine.h"

#include <TargetConditionals.h>
#include <crt_externs.h>
#include <stdlib.h>
#include <sys/sysctl.h>

uint64_t os_random(void)
{
    uint64_t drawn;
    arc4random_buf(&drawn, sizeof drawn);
    return drawn;
}

/* A phone has "iPhone15,2" under hw.machine, where a Mac has only its architecture. */
void os_device_class(char *buffer, size_t size)
{
    if (sysctlbyname(TARGET_OS_IPHONE ? "hw.machine" : "hw.model", buffer, &size, NULL, 0) != 0) {
        buffer[0] = '\0';
    }
}

char **os_environment(void)
{
    return *_NSGetEnviron();
}
