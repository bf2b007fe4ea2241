/* The extension's entry point, and starting. */
#include "binding.h"

#include <limits.h>

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    /* Without a file everything still works, and a gap says why. */
    int error = memtally_capture_start();
    if (error && error != MEMTALLY_ERROR_FILE) {
        return raise_error(error, NULL);
    }
    /* A bad setting in the environment is a gap too: it must not stop the program. */
    memtally_observer_start(NULL, 0);
    return warn_of_gaps() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *run_path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    char path[PATH_MAX];
    int length = memtally_run_path(path, sizeof path);
    if (length < 0) {
        return raise_error(length, NULL);
    }
    return length ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

PyMODINIT_FUNC PyInit__memtally(void)
{
    static PyMethodDef methods[] = {
        {"start", start, METH_NOARGS,
         "start()\n--\n\nStarts recording. Does nothing more under `memtally run`."},
        {"run_path", run_path, METH_NOARGS,
         "run_path()\n--\n\nThis run's folder, for `memtally report`; None if it has none."},
        {NULL},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "memtally._memtally",
                                     .m_size = -1, .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddStringConstant(module, "__version__", MEMTALLY_VERSION) ||
         add_errors(module) || add_totals(module) || add_arrays(module) || add_limits(module) ||
         add_spans(module) || add_events(module) || add_callbacks(module) || add_window(module))) {
        Py_CLEAR(module);
    }
    return module;
}
