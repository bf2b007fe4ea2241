#ifndef MEMTALLY_OBSERVER_ENDING_H
#define MEMTALLY_OBSERVER_ENDING_H

#include "observer/snapshot.h"

/*
 * The newest span of a model that is at work; or the first that is queued, whose memory is being
 * set up; or the newest phase. NULL if none is open.
 */
const struct observer_open_span *ending_span_to_blame(const struct observer_snapshot *snapshot);

/* How a process ended, from its record alone. `observer` is all zeros if it had none. */
struct memtally_event ending_of(const struct format_header *record,
                                const struct observer_header *observer,
                                const struct observer_labels *labels,
                                const struct observer_snapshot *snapshot);

#endif
