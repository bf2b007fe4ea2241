/* Splitting resident memory into parts between the moments when they are measured. */
#ifndef MEMTALLY_WATCH_PARTS_H
#define MEMTALLY_WATCH_PARTS_H

#include <stdbool.h>

#include "watch/format.h"

/* The difference, or 0 if it would be negative. */
static inline uint64_t bytes_over(uint64_t bytes, uint64_t floor)
{
    return bytes > floor ? bytes - floor : 0;
}

static inline uint64_t bytes_min(uint64_t first, uint64_t second)
{
    return first < second ? first : second;
}

static inline uint64_t bytes_max(uint64_t first, uint64_t second)
{
    return first > second ? first : second;
}

/* Unknown only if both are. */
static inline uint64_t bytes_max_known(uint64_t first, uint64_t second)
{
    return bytes_max(first + 1, second + 1) - 1;
}

/* The sum of a reading that is known. */
static inline uint64_t parts_resident(const struct format_resident *resident)
{
    return resident->anonymous_bytes + resident->file_bytes + resident->shared_bytes;
}

/* Whether a device's buffers are in the process's own address space. */
bool parts_is_host_device(const char *device);

/* Whether what is freed in a ledger may stay resident, for its allocator to use again. */
bool parts_is_reused(const char *device, uint32_t kind);
/* The anonymous bytes in arrays and heap blocks, each once. */
uint64_t parts_allocated(const struct watch_sample *sample);

/*
 * Estimates `next`'s resident arrays and heap from those of `previous` and its own other figures.
 * Allocating proves nothing, since pages may never be touched. So a part grows only by as much as
 * resident memory has, or by what fits in memory that was freed before.
 */
void parts_advance(const struct watch_sample *previous, struct watch_sample *next);

/* Lowers a sample's resident parts until they fit in what is allocated and what is resident. */
void parts_clamp(struct watch_sample *sample);

#endif
