/* WebAssembly has no folder of runs. */
#include "runs/runs.h"

#include <errno.h>

int runs_create(const char *chosen_root, char run[OS_PATH_BYTES])
{
    return ENOTSUP;
}
