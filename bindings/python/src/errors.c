/* Error codes as exceptions, and gaps as warnings. */
#include "binding.h"

#include <pthread.h>

static PyObject *not_started_error;
static PyObject *incomplete_warning;
static size_t gaps_warned_of;

PyObject *raise_error(int error, const char *subject)
{
    switch (error) {
    case MEMTALLY_ERROR_NOT_STARTED:
        return PyErr_Format(not_started_error, "memtally is not recording: call memtally.start() "
                                               "first, or use `memtally run`");
    case MEMTALLY_ERROR_NO_DEVICE:
        return PyErr_Format(PyExc_ValueError,
                            "no arrays have been seen on a device named '%s'; names look like "
                            "'cpu', 'cuda:0' and 'host'",
                            subject);
    case MEMTALLY_ERROR_SETTING:
        return PyErr_Format(PyExc_ValueError, "%s", subject);
    case MEMTALLY_ERROR_WRITE:
        return PyErr_SetFromErrno(PyExc_OSError);
    case MEMTALLY_ERROR_NO_MEMORY:
        return PyErr_NoMemory();
    default:
        return PyErr_Format(PyExc_RuntimeError, "%s", memtally_error_text(error));
    }
}

bool warn_of_gaps(void)
{
    while (memtally_gap(gaps_warned_of, NULL, 0) > 0) {
        char gap[SENTENCE_BYTES];
        memtally_gap(gaps_warned_of++, gap, sizeof gap);
        if (PyErr_WarnFormat(incomplete_warning, 1, "memtally's figures are incomplete. %s", gap)) {
            return false;
        }
    }
    return true;
}

/* A child has a record of its own, whose gaps are numbered afresh. */
static void forget_warnings(void)
{
    gaps_warned_of = 0;
}

static PyObject *gaps(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    char gap[SENTENCE_BYTES];
    int length = 0;
    PyObject *list = PyList_New(0);
    for (size_t at = 0; list && (length = memtally_gap(at, gap, sizeof gap)) > 0; at++) {
        PyObject *sentence = text_or_none(gap);
        if (!sentence || PyList_Append(list, sentence)) {
            Py_CLEAR(list);
        }
        Py_XDECREF(sentence);
    }
    if (length < 0) {
        Py_XDECREF(list);
        return raise_error(length, NULL);
    }
    return list;
}

int add_errors(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"gaps", gaps, METH_NOARGS,
         "gaps()\n--\n\nA sentence for each thing that is not being counted. Empty if all is."},
        {NULL},
    };
    pthread_atfork(NULL, NULL, forget_warnings);
    not_started_error = PyErr_NewExceptionWithDoc(
        "memtally.NotStartedError", "A call came before start().", PyExc_RuntimeError, NULL);
    incomplete_warning =
        PyErr_NewExceptionWithDoc("memtally.IncompleteWarning", "Something is not being counted.",
                                  PyExc_RuntimeWarning, NULL);
    if (PyModule_AddObjectRef(module, "NotStartedError", not_started_error) ||
        PyModule_AddObjectRef(module, "IncompleteWarning", incomplete_warning)) {
        return -1;
    }
    return PyModule_AddFunctions(module, methods);
}
