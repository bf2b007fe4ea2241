/* Puts the hooks in place once NumPy's core has been imported. */
#include "capture/numpy/numpy.h"

uint8_t numpy_ledger;
python_object *numpy_array_class;
python_object *numpy_default_handler;

static void *open_capsule(python_object *capsule, const char *name)
{
    void *(*open)(python_object *, const char *);
    *(void **)&open = objects_symbol("PyCapsule_GetPointer");
    return capsule && open ? open(capsule, name) : NULL;
}

static unsigned version_in(void **api, size_t index)
{
    return ((unsigned (*)(void))api[index])();
}

static bool install(void **api)
{
    unsigned abi = api ? version_in(api, NUMPY_API_ABI_VERSION) : 0;
    if ((abi != NUMPY_ABI_1 && abi != NUMPY_ABI_2) ||
        version_in(api, NUMPY_API_FEATURE_VERSION) < NUMPY_FEATURES_1_22) {
        return false;
    }
    numpy_array_class = api[NUMPY_API_ARRAY_TYPE];
    numpy_default_handler = *(python_object **)api[NUMPY_API_DEFAULT_HANDLER];
    struct numpy_handler *handler = open_capsule(numpy_default_handler, "mem_handler");
    int ledger = process_ledger("host", FORMAT_KIND_ARRAY);
    if (!handler || handler->version != 1 || ledger < 0) {
        return false;
    }
    numpy_ledger = (uint8_t)ledger;
    numpy_watch_arrays();
    numpy_watch_data(&handler->allocator);
    return true;
}

static bool hook_numpy(bool late)
{
    python_object *api = python_global("numpy._core._multiarray_umath", "_ARRAY_API");
    api = api ? api : python_global("numpy.core._multiarray_umath", "_ARRAY_API");
    if (!api && !python_global("numpy", "ndarray")) {
        return false;
    }
    if (!install(open_capsule(api, NULL))) {
        process_note_gap("This version of NumPy is not supported, so its arrays are not counted.");
    } else if (late) {
        numpy_adopt_arrays();
    }
    return true;
}

const struct runtime numpy_runtime = {.python_imported = hook_numpy};
