/* Python functions as the observer's callbacks. Runtimes may call them on any thread. */
#include "binding.h"

enum callback { ENTER, EXIT, REMAINING_MEMORY, CALLBACK_COUNT };

static PyObject *callbacks[CALLBACK_COUNT];
/* A callback that opens a span must not be called for that one. */
static _Thread_local bool is_in_callback;

static int64_t figure_from(PyObject *answer)
{
    return answer == Py_None ? MEMTALLY_UNKNOWN : PyLong_AsLongLong(answer);
}

/* A callback's exception is printed as unraisable, and the program's own is kept. */
static int64_t call(enum callback which, const struct memtally_event *event)
{
    int64_t figure = MEMTALLY_UNKNOWN;
    if (is_in_callback || !Py_IsInitialized()) {
        return figure;
    }
    is_in_callback = true;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *callback = Py_XNewRef(callbacks[which]);
    if (callback) {
        PyObject *argument = event ? event_as_dict(event) : NULL;
        PyObject *answer =
            PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(callback, argument, NULL);
        if (answer && !event) {
            figure = figure_from(answer);
        }
        if (PyErr_Occurred()) {
            PyErr_WriteUnraisable(callback);
        }
        Py_XDECREF(answer);
        Py_XDECREF(argument);
        Py_DECREF(callback);
    }
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
    is_in_callback = false;
    return figure;
}

static void on_enter(const struct memtally_event *event, void *Py_UNUSED(context))
{
    call(ENTER, event);
}

static void on_exit_of_span(const struct memtally_event *event, void *Py_UNUSED(context))
{
    call(EXIT, event);
}

static int64_t ask_remaining(void *Py_UNUSED(context))
{
    return call(REMAINING_MEMORY, NULL);
}

static PyObject *set_observer(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"enter", "exit", "remaining_memory", "replaces_queue", NULL};
    PyObject *given[CALLBACK_COUNT] = {Py_None, Py_None, Py_None};
    struct memtally_observer observer = {.struct_size = sizeof observer};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOp", names, &given[ENTER],
                                     &given[EXIT], &given[REMAINING_MEMORY],
                                     &observer.replaces_queue)) {
        return NULL;
    }
    for (int at = 0; at < CALLBACK_COUNT; at++) {
        if (given[at] == Py_None) {
            given[at] = NULL;
        } else if (!PyCallable_Check(given[at])) {
            return PyErr_Format(PyExc_TypeError, "%s must be callable or None", names[at]);
        }
    }
    observer.enter = given[ENTER] ? on_enter : NULL;
    observer.exit = given[EXIT] ? on_exit_of_span : NULL;
    observer.remaining_memory = given[REMAINING_MEMORY] ? ask_remaining : NULL;
    int error = memtally_set_observer(&observer);
    if (error) {
        return raise_error(error, NULL);
    }
    for (int at = 0; at < CALLBACK_COUNT; at++) {
        PyObject *old = callbacks[at];
        callbacks[at] = Py_XNewRef(given[at]);
        Py_XDECREF(old);
    }
    return Py_NewRef(Py_None);
}

int add_callbacks(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"set_observer", METHOD(set_observer), METH_VARARGS | METH_KEYWORDS,
         "set_observer(*, enter=None, exit=None, remaining_memory=None, replaces_queue=False)\n"
         "--\n\nCalls `enter` and `exit` with an event for every span, logged or not."},
        {NULL},
    };
    return PyModule_AddFunctions(module, methods);
}
