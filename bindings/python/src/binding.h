/* What the files of the Python extension share. Functions that fail set a Python exception. */
#ifndef MEMTALLY_PYTHON_BINDING_H
#define MEMTALLY_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <stdbool.h>

#include "memtally.h"

enum { SENTENCE_BYTES = 512 };

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* A method table's entry for a function that takes (self, arguments, count, keywords). */
#define FAST_METHOD(name, function, documentation)                                                 \
    {name, METHOD(function), METH_FASTCALL | METH_KEYWORDS, documentation}

/* Each adds its functions and types to the module, and returns 0 or -1. */
int add_errors(PyObject *module);
int add_totals(PyObject *module);
int add_arrays(PyObject *module);
int add_limits(PyObject *module);
int add_spans(PyObject *module);
int add_events(PyObject *module);
int add_callbacks(PyObject *module);
int add_window(PyObject *module);

PyObject *event_as_dict(const struct memtally_event *event);

/* ---- values.c ---- */

/*
 * Sorts a fast call's arguments into `values`, in the order of `names`, which ends with NULL.
 * Values that were not passed are left as they are.
 */
bool match_arguments(const char *const *names, PyObject **values, PyObject *const *arguments,
                     Py_ssize_t count, PyObject *keywords);

/* str(object) as bytes that C can read, or None for None. Stray surrogates become escapes. */
PyObject *encode_text(PyObject *object);
/* What encode_text returned, as a C string or NULL. */
const char *encoded_text(PyObject *encoded);
/* A str, or None for NULL. */
PyObject *text_or_none(const char *text);
/* An int, or None for MEMTALLY_UNKNOWN. */
PyObject *figure_or_none(int64_t figure);
/* Makes a struct sequence that takes over `values`, any of which may be NULL after a failure. */
PyObject *make_struct(PyTypeObject *type, PyObject **values, size_t count);

/* ---- errors.c ---- */

/* Raises for a memtally_error, and returns NULL. `subject` is the device or the problem. */
PyObject *raise_error(int error, const char *subject);
/* Warns once of each gap. False if the warning was turned into an exception. */
bool warn_of_gaps(void);

#endif
