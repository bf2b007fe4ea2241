/* CPython, reached without its headers, so that one binary serves every version. */
#ifndef MEMTALLY_CAPTURE_PYTHON_H
#define MEMTALLY_CAPTURE_PYTHON_H

#include <sys/types.h>

#include "capture/capture.h"

/* The start of every object, in builds with a GIL. */
typedef struct python_object {
    ssize_t references;
    struct python_object *type;
} python_object;

typedef python_object *python_vectorcall(python_object *callable, python_object *const *arguments,
                                         size_t count_and_flag, python_object *keyword_names);

static inline size_t python_argument_count(size_t count_and_flag)
{
    return count_and_flag & (SIZE_MAX >> 1);
}

/* PyMethodDef. */
struct python_method {
    const char *name;
    python_object *(*function)(python_object *self, python_object *argument);
    int flags;
    const char *documentation;
};

enum { PYTHON_METHOD_VARARGS = 1, PYTHON_METHOD_NOARGS = 4, PYTHON_METHOD_ONE_ARGUMENT = 8 };

// clang-format off
#define PYTHON_FUNCTIONS(X) \
    X(python_object *, PyCFunction_NewEx, (struct python_method *, python_object *, python_object *)) \
    X(python_object *, PyCapsule_New, (void *, const char *, void (*)(python_object *))) \
    X(int, PyCode_Addr2Line, (python_object *, int)) \
    X(python_object *, PyDict_GetItemString, (python_object *, const char *)) \
    X(int, PyDict_Next, (python_object *, ssize_t *, python_object **, python_object **)) \
    X(int, PyDict_SetItemString, (python_object *, const char *, python_object *)) \
    X(void, PyErr_Clear, (void)) \
    X(python_object *, PyErr_Occurred, (void)) \
    X(int, PyGILState_Check, (void)) \
    X(const char *, PyGILState_GetThisThreadState, (void)) \
    X(python_object *, PyImport_GetModuleDict, (void)) \
    X(python_object *, PyImport_ImportModule, (const char *)) \
    X(void *, PyInterpreterState_Get, (void)) \
    X(void *, PyInterpreterState_Main, (void)) \
    X(python_object *, PyList_GetItem, (python_object *, ssize_t)) \
    X(ssize_t, PyList_Size, (python_object *)) \
    X(long long, PyLong_AsLongLong, (python_object *)) \
    X(void *, PyLong_AsVoidPtr, (python_object *)) \
    X(python_object *, PyObject_CallMethod, (python_object *, const char *, const char *, ...)) \
    X(python_object *, PyObject_GenericGetDict, (python_object *, void *)) \
    X(python_object *, PyObject_GetAttr, (python_object *, python_object *)) \
    X(python_object *, PyObject_GetAttrString, (python_object *, const char *)) \
    X(int, PyObject_IsTrue, (python_object *)) \
    X(int, PyObject_SetAttrString, (python_object *, const char *, python_object *)) \
    X(python_object *, PyThreadState_GetDict, (void)) \
    X(python_object *, PyTuple_GetItem, (python_object *, ssize_t)) \
    X(ssize_t, PyTuple_Size, (python_object *)) \
    X(int, PyType_IsSubtype, (python_object *, python_object *)) \
    X(const char *, PyUnicode_AsUTF8, (python_object *)) \
    X(python_object *, PyUnicode_InternFromString, (const char *)) \
    X(python_object *, PyWeakref_NewRef, (python_object *, python_object *)) \
    X(python_object *, Py_BuildValue, (const char *, ...)) \
    X(void, Py_DecRef, (python_object *)) \
    X(void, Py_IncRef, (python_object *)) \
    X(int, Py_IsInitialized, (void))
#define PYTHON_OBJECTS(X) X(PyCode_Type) X(PyFunction_Type) X(_Py_NoneStruct)
// clang-format on

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define PYTHON_DECLARE_FUNCTION(result, name, parameters) result(*name) parameters;
#define PYTHON_DECLARE_OBJECT(name) python_object *name;
/* NOLINTEND(bugprone-macro-parentheses) */

/* All are set before any python_imported hook runs. Find others with objects_symbol. */
extern struct python_api {
    PYTHON_FUNCTIONS(PYTHON_DECLARE_FUNCTION)
    PYTHON_OBJECTS(PYTHON_DECLARE_OBJECT)
} python;

/* ---- With the GIL held ---- */

/* Starts watching imports and the interpreter's exit, unless that is being done. */
void python_attach(bool late);
/* At exit: the header's flag for the uncaught exception, or 0 if that is about memory. */
uint32_t python_ending_flag(void);
/* An entry of sys.modules, borrowed, or NULL. It imports nothing. */
python_object *python_module(const char *name);
/* A module's own variable, borrowed, or NULL. It runs no code, so it is safe in mid-import. */
python_object *python_global(const char *module, const char *name);
/* Follows a path such as "Module.forward". Returns a new reference, or NULL with no error set. */
python_object *python_attribute(python_object *object, const char *path);
/*
 * Has `wrapper` called in place of one function, or any object called by vectorcall, and sets
 * `*real` to what it should call on. The object keeps its identity and no frame is added, so
 * tracebacks and compilers see no change. Python 3.11 bypasses the wrapper when Python code calls
 * a plain function directly; calls from C, through `__call__` or with `*args` go through it.
 */
bool python_wrap(python_object *callable, python_vectorcall *wrapper, python_vectorcall **real);
/*
 * Names the part of the model that this thread runs from now on, in a wrapper that puts
 * capture_thread.scope back before it returns. The name must stay readable for good.
 */
void python_enter_scope(const char *name, uint64_t name_key);
/* Says that this thread's callees work for a python_origin from now on, or for none if it is 0. */
void python_work_for(uint64_t origin);
/* The name of an object's class, which lasts as long as the class. */
const char *python_type_name(const python_object *object);
/* What a weak reference points to: None once that has gone. */
python_object *python_referent(const python_object *weak_reference);

/* ---- With the record's lock held; the GIL does not matter ---- */

/* This thread's stack and scope as a SITE node, or 0 if it has no frames. May reclaim nodes. */
format_ref python_site(struct record *record);
/* What python_site last returned on any thread, or 0. */
format_ref python_latest_site(const struct record *record);
/* Stands for the user's line on this thread, for python_work_for; 0 if there is none. */
uint64_t python_origin(struct record *record);
/* Whether an anonymous mapping, made by the code at `caller`, is for the small objects. */
bool python_is_object_arena(const void *caller, size_t bytes);
/* Marks the exit if the interpreter is shutting down, for a program that was never attached to. */
void python_notice_exit(struct record *record);

#endif
