/* The table of runtimes, and the calls that go to each of them. */
#include <string.h>

#include "capture/capture.h"
#include "capture/python/python.h"

#define RUNTIMES(X)                                                                                \
    X(python_runtime)                                                                              \
    X(python_pool_runtime)                                                                         \
    X(allocator_runtime)                                                                           \
    X(torch_runtime)                                                                               \
    X(numpy_runtime)                                                                               \
    X(numpy_pickle_runtime)                                                                        \
    X(pjrt_runtime)                                                                                \
    X(jax_runtime)                                                                                 \
    X(torch_parameter_runtime)                                                                     \
    X(torch_compile_runtime)                                                                       \
    X(cuda_runtime)                                                                                \
    X(torch_cuda_runtime)                                                                          \
    X(onnxruntime_runtime)                                                                         \
    X(webgpu_runtime)                                                                              \
    /* Python comes first, since the others build on it. */

#define DECLARE(name) extern const struct runtime name;
#define LIST(name) &(name),
RUNTIMES(DECLARE)
static const struct runtime *const runtimes[] = {RUNTIMES(LIST)};

static void offer_object(const struct object *object)
{
    for (size_t at = 0; at < CAPTURE_COUNT(runtimes); at++) {
        if (runtimes[at]->object_loaded) {
            runtimes[at]->object_loaded(object);
        }
    }
}

void runtimes_scan(void)
{
    objects_each_new(offer_object);
}

void *runtimes_symbol_wanted(void *handle, const char *name)
{
    void *substitute = NULL;
    for (size_t at = 0; !substitute && at < CAPTURE_COUNT(runtimes); at++) {
        if (runtimes[at]->symbol_wanted) {
            substitute = runtimes[at]->symbol_wanted(handle, name);
        }
    }
    return substitute;
}

void runtimes_python_imported(bool late)
{
    /* Set during the call too, since a runtime's hook may itself import. */
    static bool done[CAPTURE_COUNT(runtimes)];
    for (size_t at = 0; at < CAPTURE_COUNT(runtimes); at++) {
        if (runtimes[at]->python_imported && !done[at]) {
            done[at] = true;
            done[at] = runtimes[at]->python_imported(late);
            python.PyErr_Clear();
        }
    }
}
