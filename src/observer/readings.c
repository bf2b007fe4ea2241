/* The latest reading of the system's figures, and when to take another. */
#include <errno.h>

#include "observer/observer.h"
#include "os/limits.h"
#include "support/interface.h"

enum { LEAST_GROWTH_THAT_MATTERS = 1 << 20 };

/* A figure that may be too high is still good enough to show pressure. */
static int64_t ask_system(int64_t pressure_bytes)
{
    struct os_remaining remaining;
    process_remaining_memory(&remaining, false);
    bool is_useful = !remaining.partial || remaining.bytes < (uint64_t)pressure_bytes;
    return is_useful ? api_figure(remaining.bytes) : MEMTALLY_UNKNOWN;
}

/* Darwin gives the physical footprint alone, as the anonymous part. */
static int64_t resident_bytes(const struct format_resident *resident)
{
    bool has_parts =
        resident->file_bytes != FORMAT_UNKNOWN && resident->shared_bytes != FORMAT_UNKNOWN;
    return api_figure(resident->anonymous_bytes +
                      (has_parts ? resident->file_bytes + resident->shared_bytes : 0));
}

static struct observer_reading take_reading(const struct memtally_observer *callbacks,
                                            int64_t pressure_bytes, struct observer_reading last)
{
    int saved_errno = errno;
    if (callbacks->remaining_memory) {
        last.trace.expires_ns = 0;
    } else if (process_memory_is_steady(&last.trace)) {
        errno = saved_errno;
        return last;
    }
    int64_t remaining = callbacks->remaining_memory
                            ? callbacks->remaining_memory(callbacks->context)
                            : ask_system(pressure_bytes);
    struct format_resident resident = os_resident();
    errno = saved_errno;
    return (struct observer_reading){
        .remaining_bytes = remaining < 0 ? MEMTALLY_UNKNOWN : remaining,
        .resident_bytes = resident_bytes(&resident),
        .resident_peak_bytes = api_figure(resident.peak_bytes),
        .trace = last.trace,
    };
}

/* Half of the way to pressure or, under pressure, an eighth of what is left. */
static uint64_t growth_that_matters(const struct observer *observer)
{
    int64_t remaining = observer->reading.remaining_bytes;
    if (remaining == MEMTALLY_UNKNOWN) {
        return FORMAT_MAX_BYTES;
    }
    int64_t growth = is_under_pressure(observer, remaining)
                         ? remaining / 8
                         : (remaining - observer->settings->pressure_bytes) / 2;
    raise_to(&growth, LEAST_GROWTH_THAT_MATTERS);
    return (uint64_t)growth;
}

static uint64_t renew(struct observer *observer)
{
    uint64_t now_ns = clock_now(&observer->clock);
    uint64_t lifetime_ns = (uint64_t)observer->settings->refresh_ms * 1000000;
    observer->stale_at_ns = lifetime_ns ? now_ns + lifetime_ns : 0;
    observer->stale_at_bytes = observer_tracked_bytes(observer) + growth_that_matters(observer);
    return now_ns;
}

struct observer *reading_refresh(struct observer *observer, bool for_event)
{
    /* Other threads go on with the old reading, if there is one, and do not all read at once. */
    if (observer->stale_at_ns) {
        renew(observer);
    }
    struct memtally_observer callbacks = observer->settings->callbacks;
    int64_t pressure_bytes = observer->settings->pressure_bytes;
    bool may_keep = !for_event && observer->settings->refresh_ms;
    struct observer_reading last = may_keep ? observer->reading : (struct observer_reading){0};
    observer_unlock(observer);
    struct observer_reading reading = take_reading(&callbacks, pressure_bytes, last);
    observer = observer_lock_if_open();
    if (observer) {
        struct observer_header *header = &observer->section->header;
        observer->reading = reading;
        header->remaining_bytes = reading.remaining_bytes;
        header->resident_bytes = reading.resident_bytes;
        header->read_ns = renew(observer);
    }
    return observer;
}
