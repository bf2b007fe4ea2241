/* The observer's settings and its queue. */
#include "binding.h"

PyObject *event_as_dict(const struct memtally_event *event)
{
    char line[MEMTALLY_EVENT_JSON_BYTES];
    memtally_event_json(event, line, sizeof line);
    PyObject *json = PyImport_ImportModule("json");
    PyObject *result = json ? PyObject_CallMethod(json, "loads", "s", line) : NULL;
    Py_XDECREF(json);
    return result;
}

static PyObject *set_setting(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const char *value;
    if (!PyArg_ParseTuple(arguments, "ss", &name, &value)) {
        return NULL;
    }
    char problem[SENTENCE_BYTES];
    int error = memtally_configure(name, value, problem, sizeof problem);
    return error ? raise_error(error, problem) : Py_NewRef(Py_None);
}

static PyObject *next_event(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct memtally_event event;
    int found = memtally_next_event(&event);
    return found < 0 ? raise_error(found, NULL)
           : found   ? event_as_dict(&event)
                     : Py_NewRef(Py_None);
}

static PyObject *write_events(PyObject *Py_UNUSED(module), PyObject *file)
{
    int descriptor = PyObject_AsFileDescriptor(file);
    if (descriptor < 0) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    int count = memtally_write_events(descriptor);
    PyEval_RestoreThread(thread);
    return count < 0 ? raise_error(count, NULL) : PyLong_FromLong(count);
}

static PyObject *lost_events(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    int64_t count = memtally_lost_events();
    return count < 0 ? raise_error((int)count, NULL) : PyLong_FromLongLong(count);
}

static PyObject *previous_run(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    struct memtally_event event;
    int error = memtally_previous_run(&event);
    if (error == MEMTALLY_ERROR_NO_RUN) {
        return Py_NewRef(Py_None);
    }
    return error ? raise_error(error, NULL) : event_as_dict(&event);
}

int add_events(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"set_setting", set_setting, METH_VARARGS},
        {"next_event", next_event, METH_NOARGS},
        {"write_events", write_events, METH_O},
        {"lost_events", lost_events, METH_NOARGS,
         "lost_events()\n--\n\nHow many events a full queue has dropped."},
        {"previous_run", previous_run, METH_NOARGS,
         "previous_run()\n--\n\nAn event that says how this program's last run ended, or None.\n\n"
         "It also queues the endings and unwritten events that no call has taken over."},
        {NULL},
    };
    return PyModule_AddFunctions(module, methods);
}
