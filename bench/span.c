/* usage: span execute|phase. Prints the nanoseconds that an unlogged span takes, per round. */
#include <memtally.h>
#include <stdio.h>
#include <string.h>

#include "clock.h"

enum { ROUNDS = 15, SPANS = 1000000 };

int main(int argc, char **argv)
{
    memtally_model *model;
    if (argc != 2 || memtally_start(NULL) || memtally_configure("sample_loads", "0", NULL, 0) ||
        memtally_model_open("resnet50", &model)) {
        return 1;
    }
    int is_phase = strcmp(argv[1], "phase") == 0;
    int errors = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = nanoseconds();
        for (int at = 0; at < SPANS; at++) {
            errors |= memtally_span_end(
                is_phase ? memtally_span_begin("validation") : memtally_execute_begin(model), NULL);
        }
        printf("%f\n", (nanoseconds() - start) / SPANS);
    }
    memtally_model_close(model);
    return errors != 0;
}
