#include "os/machine.h"
#include "os/os.h"
#include "support/hash.h"

#include <stdio.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

uint64_t os_random(void)
{
    /* Early in a boot, or in a sandbox, the kernel gives nothing, and the rest must do. */
    uint64_t drawn = 0;
    syscall(SYS_getrandom, &drawn, sizeof drawn, GRND_NONBLOCK);
    return drawn ^ hash_word(hash_word(os_process_id(), os_wall_ns()), os_monotonic_ns());
}

void os_device_class(char *buffer, size_t size)
{
    struct utsname system = {0};
    struct sysinfo memory = {0};
    uname(&system);
    sysinfo(&memory);
    /* The kernel's figure is a little under the fitted size, so it is rounded up to 2^n or 3*2^n.
     */
    uint64_t bytes = (uint64_t)memory.totalram * memory.mem_unit;
    unsigned gigabytes = 1;
    while ((uint64_t)gigabytes << 30 < bytes) {
        gigabytes += gigabytes % 3 ? (gigabytes + 1) / 2 : gigabytes / 3;
    }
    snprintf(buffer, size, "linux-%.20s-%ugb", system.machine, gigabytes);
}

char **os_environment(void)
{
    return environ;
}
