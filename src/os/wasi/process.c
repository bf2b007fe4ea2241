/* The process and its machine, as the embedding program describes them. */
#include <string.h>

#include "os/limits.h"
#include "os/machine.h"
#include "os/os.h"
#include "os/wasi/host.h"

static uint64_t figure(double number)
{
    return number >= 0 ? (uint64_t)number : FORMAT_UNKNOWN;
}

static uint32_t process_number(const char *name)
{
    double number = host_number(name);
    return number >= 0 ? (uint32_t)number : 0;
}

uint64_t os_monotonic_ns(void)
{
    return (uint64_t)host_monotonic_ns();
}

uint64_t os_wall_ns(void)
{
    return (uint64_t)host_wall_ns();
}

uint32_t os_process_id(void)
{
    return process_number("pid");
}

void os_identify(struct format_identity *identity)
{
    identity->pid = os_process_id();
    identity->parent_pid = process_number("parentPid");
    identity->pid_namespace = figure(host_number("pidNamespace"));
    identity->start_ticks = figure(host_number("startTicks"));
    identity->wall_ns = os_wall_ns();
    identity->monotonic_ns = os_monotonic_ns();
    host_text("bootId", identity->boot_id, sizeof identity->boot_id);
    host_text("host", identity->host, sizeof identity->host);
    os_device_class(identity->device_class, sizeof identity->device_class);
    host_text("directory", identity->directory, sizeof identity->directory);
}

size_t os_arguments(char *buffer, size_t size)
{
    host_text("title", buffer, size);
    return strlen(buffer);
}

struct format_resident os_resident(void)
{
    return (struct format_resident){FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN};
}

bool os_memory_is_steady(struct os_memory_trace *trace)
{
    (void)trace;
    return false;
}

void os_add_process_limits(struct os_remaining *remaining)
{
    (void)remaining;
}

void os_remaining_memory(struct os_remaining *remaining, bool thorough)
{
    (void)thorough;
    uint64_t bytes = figure(host_remaining_bytes());
    *remaining = (struct os_remaining){
        .bytes = bytes,
        .limit_bytes = FORMAT_UNKNOWN,
        .kind = bytes == FORMAT_UNKNOWN ? OS_LIMIT_UNKNOWN : OS_LIMIT_APP,
    };
}

uint64_t os_random(void)
{
    return (uint64_t)(host_random() * 0x1p32) << 32 | (uint64_t)(host_random() * 0x1p32);
}

void os_device_class(char *buffer, size_t size)
{
    host_text("deviceClass", buffer, size);
}

char **os_environment(void)
{
    return NULL;
}
