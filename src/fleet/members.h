/* A line of JSON as a flat list of its members, and of the members of the objects among those. */
#ifndef MEMTALLY_FLEET_MEMBERS_H
#define MEMTALLY_FLEET_MEMBERS_H

#include <jansson.h>
#include <stdint.h>

#include "fleet/error.h"

enum { MEMBERS_MOST = 512, MEMBERS_LINE_BYTES = 64 << 10 };

/* An object comes just before its own members. */
struct member {
    const char *key;
    size_t key_length;
    bool is_inner;
    /* A real that is a whole number counts as an integer. */
    json_type type;
    int64_t integer;
    const char *string;
};

/* Starts as zeros. The list lasts until the next call. */
struct members {
    struct member list[MEMBERS_MOST];
    size_t count;
    json_t *parsed;
    char copy[MEMBERS_LINE_BYTES + 1];
};

/* Reads the object at the start of a terminated text. Returns its length, or 0 on failure. */
size_t members_read(struct members *members, const char *text, size_t length,
                    struct fleet_error *error);
void members_clear(struct members *members);

#endif
