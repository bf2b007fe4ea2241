/* usage: malloc BYTES. Prints the nanoseconds for a malloc and a free, in the fastest round. */
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

enum { ROUNDS = 20, PAIRS = 200000, LIVE = 4 };

int main(int argc, char **argv)
{
    size_t bytes = argc == 2 ? strtoull(argv[1], NULL, 10) : 1;
    void *volatile blocks[LIVE] = {0};
    double fastest = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        double start = nanoseconds();
        for (int pair = 0; pair < PAIRS; pair++) {
            free(blocks[pair % LIVE]);
            blocks[pair % LIVE] = malloc(bytes);
        }
        double each = (nanoseconds() - start) / PAIRS;
        fastest = each < fastest ? each : fastest;
    }
    printf("%f\n", fastest);
    return 0;
}
