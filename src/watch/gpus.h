/* The GPUs that a run's processes use. NVML is loaded only once a record names one. */
#ifndef MEMTALLY_WATCH_GPUS_H
#define MEMTALLY_WATCH_GPUS_H

#include "watch/internal.h"

/* Takes a reading if one is due, and fills in the latest point's GPU bytes. */
void gpus_sample(struct supervisor *supervisor);

#endif
