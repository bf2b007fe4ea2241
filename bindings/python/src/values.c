/* Conversions between Python's values and C's. */
#include "binding.h"

bool match_arguments(const char *const *names, PyObject **values, PyObject *const *arguments,
                     Py_ssize_t count, PyObject *keywords)
{
    for (Py_ssize_t at = 0; at < count; at++) {
        if (!names[at]) {
            PyErr_Format(PyExc_TypeError, "expected at most %zd arguments, got %zd", at, count);
            return false;
        }
        values[at] = arguments[at];
    }
    for (Py_ssize_t given = 0; keywords && given < PyTuple_Size(keywords); given++) {
        PyObject *keyword = PyTuple_GetItem(keywords, given);
        Py_ssize_t at = count;
        while (names[at] && PyUnicode_CompareWithASCIIString(keyword, names[at]) != 0) {
            at++;
        }
        if (!names[at]) {
            PyErr_Format(PyExc_TypeError, "unexpected or repeated argument %R", keyword);
            return false;
        }
        values[at] = arguments[count + given];
    }
    return true;
}

PyObject *encode_text(PyObject *object)
{
    if (object == Py_None) {
        return Py_NewRef(Py_None);
    }
    PyObject *text = PyObject_Str(object);
    PyObject *encoded = text ? PyUnicode_AsEncodedString(text, NULL, "backslashreplace") : NULL;
    Py_XDECREF(text);
    return encoded;
}

const char *encoded_text(PyObject *encoded)
{
    return encoded == Py_None ? NULL : PyBytes_AsString(encoded);
}

PyObject *text_or_none(const char *text)
{
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape")
                : Py_NewRef(Py_None);
}

PyObject *figure_or_none(int64_t figure)
{
    return figure == MEMTALLY_UNKNOWN ? Py_NewRef(Py_None) : PyLong_FromLongLong(figure);
}

PyObject *make_struct(PyTypeObject *type, PyObject **values, size_t count)
{
    PyObject *result = PyErr_Occurred() ? NULL : PyStructSequence_New(type);
    for (size_t at = 0; at < count; at++) {
        if (result) {
            PyStructSequence_SetItem(result, (Py_ssize_t)at, values[at]);
        } else {
            Py_XDECREF(values[at]);
        }
    }
    return result;
}
