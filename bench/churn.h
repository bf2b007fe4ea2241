/* A set of live buffers in which a random one is replaced, over and over. */
#ifndef MEMTALLY_BENCH_CHURN_H
#define MEMTALLY_BENCH_CHURN_H

#include <memtally.h>
#include <stdlib.h>

enum { CHURN_BYTES = 4096, CHURN_STRIDE = 4160 };

struct churn {
    int ledger;
    uint64_t live;
    uint64_t *addresses;
    uint64_t next_address;
    uint64_t random;
};

static inline struct churn churn_open(uint64_t live, uint64_t number)
{
    struct churn churn = {memtally_ledger("cpu", MEMTALLY_ARRAY), live,
                          malloc(live * sizeof(uint64_t)), (number + 1) << 44, number};
    for (uint64_t at = 0; at < live; at++) {
        churn.addresses[at] = churn.next_address += CHURN_STRIDE;
        memtally_track(churn.ledger, churn.next_address, CHURN_BYTES, NULL);
    }
    return churn;
}

static inline void churn_step(struct churn *churn)
{
    churn->random = churn->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t *address = &churn->addresses[(churn->random >> 32) * churn->live >> 32];
    memtally_untrack(churn->ledger, *address);
    *address = churn->next_address += CHURN_STRIDE;
    memtally_track(churn->ledger, *address, CHURN_BYTES, NULL);
}

#endif
