/* The lists of the largest arrays. */
#include "binding.h"

static PyTypeObject *array_type;

static memtally_list *list_largest(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords)
{
    static const char *const names[] = {"k", "device", NULL};
    PyObject *values[] = {NULL, Py_None};
    if (!match_arguments(names, values, arguments, count, keywords)) {
        return NULL;
    }
    Py_ssize_t wanted = values[0] ? PyNumber_AsSsize_t(values[0], NULL) : 5;
    if (wanted < 0 && !PyErr_Occurred()) {
        PyErr_SetString(PyExc_ValueError, "k must not be negative");
    }
    PyObject *device = wanted < 0 ? NULL : encode_text(values[1]);
    if (!device) {
        return NULL;
    }
    memtally_list *list;
    int error = memtally_largest(encoded_text(device), (size_t)wanted, &list);
    if (error) {
        raise_error(error, encoded_text(device));
    }
    Py_DECREF(device);
    return list;
}

static PyObject *shape_of(const struct memtally_array *array)
{
    if (!array->shape) {
        return Py_NewRef(Py_None);
    }
    PyObject *shape = PyTuple_New((Py_ssize_t)array->rank);
    for (size_t at = 0; shape && at < array->rank; at++) {
        PyObject *extent = PyLong_FromLongLong(array->shape[at]);
        if (!extent || PyTuple_SetItem(shape, (Py_ssize_t)at, extent)) {
            Py_CLEAR(shape);
        }
    }
    return shape;
}

static PyObject *make_array(const struct memtally_array *array)
{
    PyObject *values[] = {
        PyLong_FromUnsignedLongLong(array->bytes),
        text_or_none(array->dtype),
        shape_of(array),
        text_or_none(array->device),
        text_or_none(array->file),
        figure_or_none(array->line ? (int64_t)array->line : MEMTALLY_UNKNOWN),
        text_or_none(array->module),
        text_or_none(array->label),
    };
    return make_struct(array_type, values, sizeof values / sizeof *values);
}

static PyObject *largest_arrays(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                Py_ssize_t count, PyObject *keywords)
{
    memtally_list *list = list_largest(arguments, count, keywords);
    PyObject *result = list && warn_of_gaps() ? PyList_New(0) : NULL;
    for (size_t at = 0; result && memtally_list_get(list, at); at++) {
        PyObject *array = make_array(memtally_list_get(list, at));
        if (!array || PyList_Append(result, array)) {
            Py_CLEAR(result);
        }
        Py_XDECREF(array);
    }
    memtally_list_free(list);
    return result;
}

/* The table lists the gaps itself, so there is no warning. */
static PyObject *print_largest_arrays(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                                      Py_ssize_t count, PyObject *keywords)
{
    memtally_list *list = list_largest(arguments, count, keywords);
    if (!list) {
        return NULL;
    }
    const char *table = memtally_list_text(list);
    PyObject *out = PySys_GetObject("stdout");
    if (!table) {
        PyErr_NoMemory();
    } else if (out && out != Py_None) {
        PyFile_WriteString(table, out);
    }
    memtally_list_free(list);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

int add_arrays(PyObject *module)
{
    static PyStructSequence_Field fields[] = {
        {"bytes", "The size of the storage, which views share."},
        {"dtype", "As NumPy spells it."},
        {"shape", "A tuple."},
        {"device", "Such as 'cpu' or 'cuda:0'."},
        {"file", "The innermost file outside installed packages that was running."},
        {"line", "The line in that file."},
        {"module", "The part of the model that was running, such as 'blocks.3.mlp'."},
        {"label", "A name, such as a parameter's."},
        {NULL},
    };
    static PyStructSequence_Desc description = {"memtally.Array",
                                                "One live array. What is not known is None.",
                                                fields, sizeof fields / sizeof *fields - 1};
    static PyMethodDef methods[] = {
        FAST_METHOD("largest_arrays", largest_arrays,
                    "largest_arrays(k=5, device=None)\n--\n\n"
                    "The k largest live arrays on one device, or on every device but 'host'."),
        FAST_METHOD("print_largest_arrays", print_largest_arrays,
                    "print_largest_arrays(k=5, device=None)\n--\n\n"
                    "Prints largest_arrays() as a table."),
        {NULL},
    };
    array_type = PyStructSequence_NewType(&description);
    if (!array_type || PyModule_AddType(module, array_type)) {
        return -1;
    }
    return PyModule_AddFunctions(module, methods);
}
