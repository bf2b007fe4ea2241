#ifndef MEMTALLY_API_LIST_H
#define MEMTALLY_API_LIST_H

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

#endif
