/* A treap, whose priorities are hashes of the addresses. */
#include "record/ranges.h"

#include "record/record.h"

enum { POOL_BYTES = 65536 };

static uint64_t priority(const struct range *range)
{
    return hash_word(hash_word(0, range->start), 0);
}

struct range *ranges_find(const struct ranges *ranges, uintptr_t start, uintptr_t end)
{
    struct range *range = ranges->root;
    while (range && (range->end <= start || end <= range->start)) {
        range = range->children[range->end <= start];
    }
    return range;
}

static struct range *take_range(struct ranges *ranges, struct record *record)
{
    struct range *range = ranges->free;
    if (range) {
        ranges->free = range->children[0];
        return range;
    }
    if (ranges->unused == ranges->unused_end) {
        range = record_allocate(record, POOL_BYTES);
        if (!range) {
            return NULL;
        }
        range->children[0] = ranges->pools;
        ranges->pools = range;
        ranges->unused = range + 1;
        ranges->unused_end = range + POOL_BYTES / sizeof *range;
    }
    return ranges->unused++;
}

bool ranges_add(struct ranges *ranges, struct record *record, uintptr_t start, uintptr_t end,
                uint64_t value)
{
    struct range *added = take_range(ranges, record);
    if (!added) {
        return false;
    }
    *added = (struct range){start, end, value};
    struct range **link = &ranges->root;
    while (*link && priority(*link) > priority(added)) {
        link = &(*link)->children[(*link)->start < start];
    }
    /* The subtree that it displaces is split into its two children. */
    struct range **ends[2] = {&added->children[0], &added->children[1]};
    for (struct range *range = *link; range;) {
        bool is_after = range->start > start;
        *ends[is_after] = range;
        ends[is_after] = &range->children[!is_after];
        range = range->children[!is_after];
    }
    *ends[0] = *ends[1] = NULL;
    *link = added;
    return true;
}

void ranges_remove(struct ranges *ranges, struct range *range)
{
    struct range **link = &ranges->root;
    while (*link != range) {
        link = &(*link)->children[(*link)->start < range->start];
    }
    struct range *sides[2] = {range->children[0], range->children[1]};
    while (sides[0] && sides[1]) {
        bool higher = priority(sides[1]) > priority(sides[0]);
        *link = sides[higher];
        link = &sides[higher]->children[!higher];
        sides[higher] = *link;
    }
    *link = sides[0] ? sides[0] : sides[1];
    range->children[0] = ranges->free;
    ranges->free = range;
}

void ranges_clear(struct ranges *ranges)
{
    for (struct range *pool; (pool = ranges->pools);) {
        ranges->pools = pool->children[0];
        record_release(pool, POOL_BYTES);
    }
    *ranges = (struct ranges){0};
}
