/*
 * Finds the driver to ask. A program may load several, such as the toolkit's stub or a copy for
 * forward compatibility, and unload those that it does not want. Only one is initialised.
 */
#include "capture/cuda/cuda.h"

enum { MOST_DRIVERS = 8 };

/* The latest that were loaded. The loader's lock guards the count. */
static struct driver {
    const void *_Atomic address;
    struct cuda_queries queries;
} drivers[MOST_DRIVERS];
static size_t driver_count;
static const struct cuda_queries *_Atomic chosen;

void cuda_meet_driver(const struct object *driver)
{
    struct driver *entry = &drivers[driver_count++ % MOST_DRIVERS];
    chosen = NULL;
    entry->address = NULL;
#define FIND(job, parameters, name) *(void **)&entry->queries.job = object_symbol(driver, #name);
    CUDA_QUERIES(FIND)
    entry->address = driver->dynamic;
}

static bool is_initialised(const struct driver *driver)
{
    const void *address = driver->address;
    struct object object;
    if (!address || !objects_find(address, &object) || !driver->queries.current_device ||
        object_symbol(&object, "cuCtxGetDevice") != (void *)driver->queries.current_device) {
        return false;
    }
    int device;
    int result = driver->queries.current_device(&device);
    return result == CUDA_OK || result == CUDA_NO_CONTEXT;
}

const struct cuda_queries *cuda_queries(void)
{
    static const struct cuda_queries none;
    const struct cuda_queries *found = chosen;
    for (size_t at = 0; !found && at < MOST_DRIVERS; at++) {
        if (is_initialised(&drivers[at])) {
            chosen = found = &drivers[at].queries;
        }
    }
    return found ? found : &none;
}
