/* Python objects as models, and Python exceptions as failures. */
#include <stdio.h>
#include <string.h>

#include "capture/models/models.h"

struct models_python_api models_python;

bool models_find_python(void)
{
    static bool complete;
    if (!complete) {
        complete = true;
#define FIND(result, name, parameters)                                                             \
    complete &= (*(void **)&models_python.name = objects_symbol(#name)) != NULL;
        MODELS_PYTHON_FUNCTIONS(FIND)
    }
    return complete;
}

python_object *models_imported(const char *name)
{
    python_object *module = python_module(name);
    python_object *flag = module ? python_attribute(module, "__spec__._initializing") : NULL;
    bool is_importing = flag && python.PyObject_IsTrue(flag);
    python.Py_DecRef(flag);
    return is_importing ? NULL : module;
}

bool models_text_attribute(python_object *object, const char *path, char *buffer, size_t size)
{
    python_object *value = python_attribute(object, path);
    const char *text = value ? python.PyUnicode_AsUTF8(value) : NULL;
    bool found = text && *text;
    if (found) {
        snprintf(buffer, size, "%s", text);
    }
    python.PyErr_Clear();
    python.Py_DecRef(value);
    return found;
}

static python_object *forget(python_object *address, python_object *weak_reference)
{
    models_close(python.PyLong_AsVoidPtr(address));
    python.Py_DecRef(weak_reference);
    return python.Py_BuildValue("");
}

struct known_model *models_open_for(python_object *object, const char *name)
{
    static struct python_method method = {"memtally_forget", forget, PYTHON_METHOD_ONE_ARGUMENT};
    struct known_model *known = models_open(name);
    python_object *address = known ? python.Py_BuildValue("n", (ssize_t)known) : NULL;
    python_object *callback = address ? python.PyCFunction_NewEx(&method, address, NULL) : NULL;
    if (callback && (known->weak_reference = python.PyWeakref_NewRef(object, callback))) {
        models_insert(known, object);
    } else {
        python.PyErr_Clear();
        models_close(known);
        known = NULL;
    }
    python.Py_DecRef(callback);
    python.Py_DecRef(address);
    return known;
}

void models_end_span(int64_t span, const python_object *result)
{
    if (result) {
        memtally_span_end(span, NULL);
        return;
    }
    python_object *type;
    python_object *value;
    python_object *traceback;
    models_python.PyErr_Fetch(&type, &value, &traceback);
    models_python.PyErr_NormalizeException(&type, &value, &traceback);
    const char *name = value ? python_type_name(value) : "";
    const char *dot = strrchr(name, '.');
    python_object *text = value ? models_python.PyObject_Str(value) : NULL;
    const char *message = text ? python.PyUnicode_AsUTF8(text) : NULL;
    python.PyErr_Clear();
    memtally_span_fail(span, dot ? dot + 1 : name, message, NULL);
    python.Py_DecRef(text);
    models_python.PyErr_Restore(type, value, traceback);
}
