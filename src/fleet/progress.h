/* A progress bar on stderr, if that is a terminal and the work takes a while. */
#ifndef MEMTALLY_FLEET_PROGRESS_H
#define MEMTALLY_FLEET_PROGRESS_H

#include <stdatomic.h>
#include <stdint.h>

struct progress {
    /* In bytes of input. The total is 0 if it is not known. */
    uint64_t total;
    uint64_t finished;
    uint64_t next_draw_ns;
    atomic_bool is_drawn;
};

void progress_start(struct progress *progress, uint64_t total);
/* `within` is how much of the current source has been read. */
void progress_show(struct progress *progress, uint64_t within, int64_t events);
/* Makes way for a message. */
void progress_erase(struct progress *progress);

#endif
