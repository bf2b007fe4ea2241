/* The questions that have numbers for answers. */
#include "binding.h"

#include <stddef.h>

/* The call's one argument, as encode_text gives it. */
static PyObject *device_argument(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords)
{
    static const char *const names[] = {"device", NULL};
    PyObject *device = Py_None;
    return match_arguments(names, &device, arguments, count, keywords) ? encode_text(device) : NULL;
}

/* Negative after an exception. */
static int64_t live_bytes(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords)
{
    PyObject *device = device_argument(arguments, count, keywords);
    if (!device) {
        return -1;
    }
    int64_t bytes = memtally_live_bytes(encoded_text(device));
    if (bytes < 0) {
        raise_error((int)bytes, encoded_text(device));
    }
    Py_DECREF(device);
    return bytes >= 0 && warn_of_gaps() ? bytes : -1;
}

static PyObject *get_memory_allocated(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                      Py_ssize_t count, PyObject *keywords)
{
    int64_t bytes = live_bytes(arguments, count, keywords);
    return bytes < 0 ? NULL : PyLong_FromLongLong(bytes);
}

static PyObject *get_memory_allocated_gb(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                         Py_ssize_t count, PyObject *keywords)
{
    int64_t bytes = live_bytes(arguments, count, keywords);
    return bytes < 0 ? NULL : PyFloat_FromDouble((double)bytes / (1 << 30));
}

static PyObject *known_stats(const struct memtally_stats *stats)
{
#define FIELD(name) {#name, stats->name}
    const struct {
        const char *name;
        int64_t figure;
    } fields[] = {
        FIELD(bytes_in_use),       FIELD(peak_bytes_in_use), FIELD(num_allocs),
        FIELD(largest_alloc_size), FIELD(bytes_limit),       FIELD(largest_free_block_bytes),
        FIELD(pool_bytes),         FIELD(peak_pool_bytes),   FIELD(live_count),
        FIELD(pool_bytes_in_use),
    };
#undef FIELD
    PyObject *result = PyDict_New();
    for (size_t at = 0; result && at < sizeof fields / sizeof *fields; at++) {
        PyObject *figure = figure_or_none(fields[at].figure);
        if (!figure ||
            (figure != Py_None && PyDict_SetItemString(result, fields[at].name, figure))) {
            Py_CLEAR(result);
        }
        Py_XDECREF(figure);
    }
    return result;
}

static PyObject *memory_stats(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                              Py_ssize_t count, PyObject *keywords)
{
    PyObject *device = device_argument(arguments, count, keywords);
    if (!device) {
        return NULL;
    }
    struct memtally_stats stats = {.struct_size = sizeof stats};
    int error = memtally_memory_stats(encoded_text(device), &stats);
    if (error) {
        raise_error(error, encoded_text(device));
    }
    Py_DECREF(device);
    return !error && warn_of_gaps() ? known_stats(&stats) : NULL;
}

int add_totals(PyObject *module)
{
    static PyMethodDef methods[] = {
        FAST_METHOD("get_memory_allocated", get_memory_allocated,
                    "get_memory_allocated(device=None)\n--\n\n"
                    "Bytes in live arrays on one device, or on every device but 'host'."),
        FAST_METHOD("get_memory_allocated_gb", get_memory_allocated_gb,
                    "get_memory_allocated_gb(device=None)\n--\n\n"
                    "get_memory_allocated() divided by 2**30."),
        FAST_METHOD("memory_stats", memory_stats,
                    "memory_stats(device=None)\n--\n\n"
                    "Statistics under PJRT's names. Those that are not known are left out."),
        {NULL},
    };
    return PyModule_AddFunctions(module, methods);
}
