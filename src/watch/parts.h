/* Splitting resident memory into parts between the moments when they are measured. */
#ifndef MEMTALLY_WATCH_PARTS_H
#define MEMTALLY_WATCH_PARTS_H

#include <stdbool.h>
#include <sys/stat.h>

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

static inline uint64_t parts_untouched_shared(const struct watch_sample *sample)
{
    return (uint64_t)sample->untouched_shared_kib * 1024;
}

/* A file's time comes from a coarse clock, which may lag by this much. */
enum { PARTS_FILE_CLOCK_NS = 20000000 };

/*
 * The least that can be in RAM of a part of a file in shared memory. A named file from before
 * `since_wall_ns` is someone else's, and counts only where it is touched.
 */
static inline uint64_t parts_filled(const struct stat *file, uint64_t offset, uint64_t bytes,
                                    uint64_t since_wall_ns)
{
    enum { BLOCK_BYTES = 512 };
    uint64_t changed_ns =
        (uint64_t)file->st_ctim.tv_sec * 1000000000 + (uint64_t)file->st_ctim.tv_nsec;
    if (file->st_nlink && changed_ns + PARTS_FILE_CLOCK_NS < since_wall_ns) {
        return 0;
    }
    uint64_t holes = bytes_over((uint64_t)file->st_size, (uint64_t)file->st_blocks * BLOCK_BYTES);
    return bytes_over(bytes_min(bytes, bytes_over((uint64_t)file->st_size, offset)), holes);
}

/* A process's mappings of shared memory, as its record has them. */
struct parts_shared {
    uint64_t mapped_bytes;
    uint64_t filled_bytes;
};

/* Sets a sample's untouched shared memory to `estimate`, as far as the mappings allow. */
void parts_set_untouched_shared(struct watch_sample *sample, uint64_t estimate,
                                struct parts_shared shared);
/* The same, from an earlier sample, since when `unmapped_bytes` have gone. */
void parts_advance_shared(const struct watch_sample *previous, struct watch_sample *next,
                          struct parts_shared shared, uint64_t unmapped_bytes);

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
