/* The totals of mapped shared memory, which holds RAM whether or not this process touches it. */
#include <sys/stat.h>

#include "capture/heap/heap.h"
#include "record/ranges.h"
#include "watch/parts.h"

enum { OFFSET_BITS = 40 };

/* The places of the filled mappings, so that pages that are mapped twice count once. */
static struct ranges *places;

bool heap_shared_start(void)
{
    places = capture_allocate_state(sizeof *places);
    return places;
}

uint64_t heap_shared_place(const struct record *record, int descriptor, off_t offset, size_t bytes)
{
    struct stat file;
    if (fstat(descriptor, &file) != 0 ||
        parts_filled(&file, (uint64_t)offset, bytes, record->header->identity.wall_ns) < bytes) {
        return 0;
    }
    uint64_t name = hash_word(hash_word(0, file.st_dev), file.st_ino) >> (OFFSET_BITS + 1) | 1;
    return (name << OFFSET_BITS) + (uint64_t)offset;
}

static uint32_t pages_in(uint64_t bytes)
{
    return (uint32_t)((bytes + FORMAT_PAGE_BYTES - 1) / FORMAT_PAGE_BYTES);
}

bool heap_shared_add(struct record *record, uint64_t place, uint64_t bytes)
{
    bool is_filled = place && !ranges_find(places, place, place + bytes) &&
                     ranges_add(places, record, place, place + bytes, 0);
    record->header->shared_pages += pages_in(bytes);
    record->header->filled_shared_pages += is_filled ? pages_in(bytes) : 0;
    return is_filled;
}

void heap_shared_remove(struct record *record, uint64_t place, uint64_t bytes)
{
    struct range *range = place ? ranges_find(places, place, place + bytes) : NULL;
    if (range) {
        ranges_remove(places, range);
        record->header->filled_shared_pages -= pages_in(bytes);
    }
    record->header->shared_pages -= pages_in(bytes);
}
