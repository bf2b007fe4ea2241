/*
 * usage: track LIVE THREADS
 * Each thread replaces random ones of LIVE buffers. Prints a thread's nanoseconds for each, per
 * round.
 */
#include <pthread.h>
#include <stdio.h>

#include "churn.h"
#include "clock.h"

enum { ROUNDS = 15, PAIRS = 1000000 };

static uint64_t live;
static _Atomic uint64_t started;

static void *measure(void *unused)
{
    struct churn churn = churn_open(live, started++);
    for (int round = 0; round < ROUNDS; round++) {
        double start = nanoseconds();
        for (int pair = 0; pair < PAIRS; pair++) {
            churn_step(&churn);
        }
        printf("%f\n", (nanoseconds() - start) / PAIRS);
    }
    free(churn.addresses);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[64];
    uint64_t count = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
    if (!count || count > 64 || memtally_start(NULL) != MEMTALLY_OK) {
        return 1;
    }
    live = strtoull(argv[1], NULL, 10);
    for (uint64_t at = 0; at < count; at++) {
        pthread_create(&threads[at], NULL, measure, NULL);
    }
    for (uint64_t at = 0; at < count; at++) {
        pthread_join(threads[at], NULL);
    }
    return memtally_live_bytes("cpu") != (int64_t)(count * live * CHURN_BYTES);
}
