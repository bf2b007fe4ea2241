#ifndef MEMTALLY_OBSERVER_ENDING_H
#define MEMTALLY_OBSERVER_ENDING_H

#include "observer/snapshot.h"

/* How a process ended, from its record alone. `observer` is all zeros if it had none. */
struct memtally_event ending_of(const struct format_header *record,
                                const struct observer_header *observer,
                                const struct observer_labels *labels,
                                const struct observer_snapshot *snapshot);

#endif
