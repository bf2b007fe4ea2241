/* What the files behind memtally.h share. */
#ifndef MEMTALLY_API_H
#define MEMTALLY_API_H

#include "memtally.h"
#include "process/process.h"

/* The first version of a struct ends with `field`; a caller's may be longer, never shorter. */
#define API_REACHES(pointer, type, field)                                                          \
    ((pointer)->struct_size >= offsetof(type, field) + sizeof(pointer)->field)

static inline int64_t api_figure(uint64_t stored)
{
    return stored == FORMAT_UNKNOWN ? MEMTALLY_UNKNOWN : (int64_t)stored;
}

/* Whether a ledger holds the arrays that `device` asks for; see "Asking" in memtally.h. */
bool api_selects(const struct record *record, unsigned ledger, const char *device);
/* Whether a query on `device` has an answer. */
bool api_knows_device(const struct record *record, const char *device);

#endif
