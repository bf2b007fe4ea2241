#include <errno.h>
#include <stdio.h>

#include "api/api.h"
#include "os/limits.h"

int64_t memtally_remaining_memory(struct memtally_limit *limit)
{
    if (limit && !API_REACHES(limit, struct memtally_limit, where)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    int saved_errno = errno;
    struct os_remaining remaining;
    process_remaining_memory(&remaining, true);
    errno = saved_errno;
    if (remaining.partial || remaining.kind == OS_LIMIT_UNKNOWN) {
        remaining = (struct os_remaining){.bytes = FORMAT_UNKNOWN, .limit_bytes = FORMAT_UNKNOWN};
    }
    if (limit) {
        limit->remaining_bytes = api_figure(remaining.bytes);
        limit->limit_bytes = api_figure(remaining.limit_bytes);
        snprintf(limit->kind, sizeof limit->kind, "%s", os_limit_name(remaining.kind));
        snprintf(limit->where, sizeof limit->where, "%s", remaining.where);
    }
    return api_figure(remaining.bytes);
}
