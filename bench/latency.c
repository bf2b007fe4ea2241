/*
 * Times each replacement of one of 10,000 buffers, the clock's own cost included. Prints the 99.9th
 * percentile and the longest, in nanoseconds, per round.
 */
#include <stdio.h>

#include "churn.h"
#include "clock.h"

enum { ROUNDS = 7, PAIRS = 5000000, LIVE = 10000, BINS = 100000 };

int main(void)
{
    if (memtally_start(NULL) != MEMTALLY_OK) {
        return 1;
    }
    struct churn churn = churn_open(LIVE, 0);
    for (int round = 0; round < ROUNDS; round++) {
        unsigned counts[BINS] = {0};
        double longest = 0;
        double before = nanoseconds();
        for (int pair = 0; pair < PAIRS; pair++) {
            churn_step(&churn);
            double now = nanoseconds();
            double taken = now - before;
            before = now;
            counts[taken < BINS ? (int)taken : BINS - 1]++;
            longest = taken > longest ? taken : longest;
        }
        int bin = BINS - 1;
        for (unsigned slower = 0; (slower += counts[bin]) < PAIRS / 1000;) {
            bin--;
        }
        printf("%d %f\n", bin, longest);
    }
    free(churn.addresses);
    return 0;
}
