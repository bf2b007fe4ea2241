/* The window, which the pytest plugin puts around a test. */
#include "binding.h"

enum { LISTED_ARRAYS = 10 };

static PyObject *begin_window(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    int error = memtally_window_begin();
    return error ? raise_error(error, NULL) : Py_NewRef(Py_None);
}

static PyObject *end_window(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct memtally_window window = {.struct_size = sizeof window};
    int error = memtally_window_end(LISTED_ARRAYS, &window);
    if (error) {
        return raise_error(error, "the window");
    }
    const char *at_peak = memtally_list_text(window.at_peak);
    const char *left = memtally_list_text(window.left);
    PyObject *result = at_peak && left ? Py_BuildValue("LsLs", (long long)window.peak_bytes,
                                                       at_peak, (long long)window.left_bytes, left)
                                       : PyErr_NoMemory();
    memtally_list_free(window.at_peak);
    memtally_list_free(window.left);
    return result;
}

int add_window(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"begin_window", begin_window, METH_NOARGS, "begin_window()\n--\n\nStarts a measurement."},
        {"end_window", end_window, METH_NOARGS,
         "end_window()\n--\n\nThe peak's bytes and table, then those of the arrays that are left."},
        {NULL},
    };
    return PyModule_AddFunctions(module, methods);
}
