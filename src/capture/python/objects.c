/* Small operations on Python objects, for the runtimes' hooks. */
#include <stdio.h>
#include <string.h>

#include "capture/python/layout.h"
#include "capture/python/python.h"

python_object *python_module(const char *name)
{
    return python.PyDict_GetItemString(python.PyImport_GetModuleDict(), name);
}

python_object *python_global(const char *module, const char *name)
{
    python_object *found = python_module(module);
    python_object *variables = found ? python.PyObject_GenericGetDict(found, NULL) : NULL;
    python_object *value = variables ? python.PyDict_GetItemString(variables, name) : NULL;
    python.Py_DecRef(variables);
    python.PyErr_Clear();
    return value;
}

python_object *python_attribute(python_object *object, const char *path)
{
    python.Py_IncRef(object);
    while (object && *path) {
        char name[128];
        size_t length = strcspn(path, ".");
        snprintf(name, sizeof name, "%.*s", (int)length, path);
        path += length + (path[length] == '.');
        python_object *next = python.PyObject_GetAttrString(object, name);
        python.Py_DecRef(object);
        object = next;
    }
    if (!object) {
        python.PyErr_Clear();
    }
    return object;
}

bool python_wrap(python_object *callable, python_vectorcall *wrapper, python_vectorcall **real)
{
    ssize_t offset =
        callable ? PYTHON_FIELD(ssize_t, callable->type, PYTHON_TYPE_VECTORCALL_OFFSET) : 0;
    if (offset <= 0 || !PYTHON_FIELD(python_vectorcall *, callable, offset)) {
        return false;
    }
    python_vectorcall **entry = &PYTHON_FIELD(python_vectorcall *, callable, offset);
    if (*entry == wrapper) {
        return true;
    }
    *real = *entry;
    /* From 3.12 on, this also undoes the calls that the interpreter has specialised. */
    void (*set)(python_object *, python_vectorcall *) = NULL;
    if (callable->type == python.PyFunction_Type) {
        *(void **)&set = objects_symbol("PyFunction_SetVectorcall");
    }
    if (set) {
        set(callable, wrapper);
    } else {
        *entry = wrapper;
    }
    return true;
}

const char *python_type_name(const python_object *object)
{
    return PYTHON_FIELD(const char *, object->type, PYTHON_TYPE_NAME);
}

python_object *python_referent(const python_object *weak_reference)
{
    return PYTHON_FIELD(python_object *, weak_reference, PYTHON_WEAK_REFERENT);
}
