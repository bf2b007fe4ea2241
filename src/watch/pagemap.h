/*
 * Counting a process's resident pages through /proc/PID/pagemap. Each read holds the process's
 * memory lock only briefly, where smaps holds it for as long as its largest mapping takes.
 */
#ifndef MEMTALLY_WATCH_PAGEMAP_H
#define MEMTALLY_WATCH_PAGEMAP_H

#include <stdbool.h>
#include <stdint.h>

struct pagemap {
    int file;
    uint64_t page_bytes;
    /* When these run out, edges are no longer tracked down. */
    unsigned spare_probes;
    /* The process has gone, or has called exec. */
    bool failed;
};

/* Resident bytes. "Sole" ones are mapped by this process alone. */
struct residence {
    double sole_anonymous;
    double common_anonymous;
    double sole_backed;
    double common_backed;
};

bool pagemap_open(struct pagemap *pagemap, uint32_t pid);
void pagemap_close(const struct pagemap *pagemap);

/*
 * Adds what is resident in [start, end) to `sum`. With a `stride` of 0 it reads every page, and
 * otherwise a few pages about every `stride` bytes, and more wherever those disagree.
 */
void pagemap_count(struct pagemap *pagemap, uint64_t start, uint64_t end, uint64_t stride,
                   struct residence *sum);

#endif
