/* usage: track LIVE. Prints the nanoseconds to replace a random one of LIVE buffers, per round. */
#include <memtally.h>
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

enum { ROUNDS = 15, PAIRS = 1000000 };

int main(int argc, char **argv)
{
    uint64_t live = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
    if (!live || memtally_start(NULL) != MEMTALLY_OK) {
        return 1;
    }
    int ledger = memtally_ledger("cpu", MEMTALLY_ARRAY);
    uint64_t *addresses = malloc(live * sizeof *addresses);
    uint64_t next_address = UINT64_C(0x7f0000000000);
    for (uint64_t at = 0; at < live; at++) {
        memtally_track(ledger, addresses[at] = next_address += 4160, 4096, NULL);
    }
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS; round++) {
        double start = nanoseconds();
        for (int pair = 0; pair < PAIRS; pair++) {
            random = random * 6364136223846793005U + 1442695040888963407U;
            uint64_t *address = &addresses[(random >> 32) * live >> 32];
            memtally_untrack(ledger, *address);
            memtally_track(ledger, *address = next_address += 4160, 4096, NULL);
        }
        printf("%f\n", (nanoseconds() - start) / PAIRS);
    }
    free(addresses);
    return memtally_live_bytes("cpu") != (int64_t)live * 4096;
}
