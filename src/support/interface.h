/* For the functions behind memtally.h. */
#ifndef MEMTALLY_SUPPORT_INTERFACE_H
#define MEMTALLY_SUPPORT_INTERFACE_H

#include "memtally.h"
#include "record/format.h"

/* The first version of a struct ends with `field`; a caller's may be longer, never shorter. */
#define API_REACHES(pointer, type, field)                                                          \
    ((pointer)->struct_size >= offsetof(type, field) + sizeof(pointer)->field)

static inline int64_t api_figure(uint64_t stored)
{
    return stored == FORMAT_UNKNOWN ? MEMTALLY_UNKNOWN : (int64_t)stored;
}

#endif
