/* fill_record COUNT SHAPES: records live arrays from 1,000 stacks, prints a line, and dies when
 * stdin ends. */
#include <memtally.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argument_count, char **arguments)
{
    if (argument_count != 3 || memtally_start(NULL) != MEMTALLY_OK) {
        return 2;
    }
    int64_t count = strtol(arguments[1], NULL, 10);
    int64_t shapes = strtol(arguments[2], NULL, 10);
    int arrays = memtally_ledger("cpu", MEMTALLY_ARRAY);
    /* A block around the arrays makes the report subtract them by address. */
    memtally_track(memtally_ledger("host", MEMTALLY_HEAP), 1 << 20, UINT64_C(1) << 50, NULL);
    for (int64_t at = 0; at < count; at++) {
        int64_t length = 1 + at % shapes;
        struct memtally_frame frames[] = {{"model.py", "forward", (uint32_t)(1 + at % 1000)},
                                          {"train.py", "main", 1}};
        struct memtally_description description = {sizeof description, "int8",          &length, 1,
                                                   .frames = frames,   .frame_count = 2};
        uint64_t scattered = (uint64_t)(uint32_t)((uint64_t)at * 2654435761U) << 18;
        memtally_track(arrays, scattered, (uint64_t)length, &description);
    }
    puts("filled");
    fflush(stdout);
    getchar();
    return raise(SIGKILL);
}
