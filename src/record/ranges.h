/*
 * An ordered set of address ranges that do not overlap, for code that is told of a part of a
 * buffer. Use it under the record's lock. All zeros is an empty set; keep it in memory that a
 * forked child sees as zeros, since that gets none of its nodes.
 */
#ifndef MEMTALLY_RECORD_RANGES_H
#define MEMTALLY_RECORD_RANGES_H

#include <stdbool.h>
#include <stdint.h>

struct record;

struct range {
    uintptr_t start;
    uintptr_t end;
    /* For the set's user. */
    uint64_t value;
    struct range *children[2];
};

struct ranges {
    struct range *root;
    struct range *free;
    struct range *unused;
    struct range *unused_end;
    /* The first range of each pool leads to the one before. */
    struct range *pools;
};

/* Any one range that overlaps [start, end), or NULL. */
struct range *ranges_find(const struct ranges *ranges, uintptr_t start, uintptr_t end);
/* The range must overlap no other. Returns false when out of memory. */
bool ranges_add(struct ranges *ranges, struct record *record, uintptr_t start, uintptr_t end,
                uint64_t value);
void ranges_remove(struct ranges *ranges, struct range *range);
/* Empties the set, and releases its memory. */
void ranges_clear(struct ranges *ranges);

#endif
