#ifndef MEMTALLY_API_LIST_H
#define MEMTALLY_API_LIST_H

#include <stdbool.h>

#include "memtally.h"

struct memtally_list {
    size_t count;
    /* Of all the arrays that were asked about, listed or not. */
    uint64_t total_bytes;
    uint64_t total_count;
    char *text;
    /* The strings and shapes that these point to follow them. */
    struct memtally_array arrays[];
};

/* Which arrays to list: those alive on `device`, or those that record_window_holds. */
struct list_query {
    const char *device;
    bool in_window;
    bool at_peak;
    size_t count;
};

/* As memtally_largest. */
int list_largest(const struct list_query *query, memtally_list **list);

#endif
