/*
 * An ordered set of address ranges that do not overlap, for the hooks that are told of a part of a
 * buffer. Use it under the record's lock. All zeros is an empty set; keep it in memory from
 * capture_allocate_state, since a forked child gets none of its nodes.
 */
#ifndef MEMTALLY_CAPTURE_RANGES_H
#define MEMTALLY_CAPTURE_RANGES_H

#include "record/record.h"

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
};

/* Any one range that overlaps [start, end), or NULL. */
struct range *ranges_find(const struct ranges *ranges, uintptr_t start, uintptr_t end);
/* The range must overlap no other. Returns false when out of memory. */
bool ranges_add(struct ranges *ranges, struct record *record, uintptr_t start, uintptr_t end,
                uint64_t value);
void ranges_remove(struct ranges *ranges, struct range *range);

#endif
