/* The roles that only Python knows: parameters, buffers and optimizer state. All under the GIL. */
#include <stdio.h>

#include "capture/torch/roles.h"

enum { NAME_BYTES = 320, FIRST_TENSOR_WORD = 2, LAST_TENSOR_WORD = 3 };

static python_object *tensor_class;
static python_object *profile_hook_step;
/* The interpreter's way of calling any function that is written in Python. */
static python_vectorcall *call_function;

/* Which word of a Python tensor is its at::Tensor, or -1. The guard keeps user code from running.
 */
static int find_tensor_word(python_object *object)
{
    python_object *guard =
        python.PyObject_CallMethod(python_module("torch._C"), "DisableTorchFunction", NULL);
    void *body = NULL;
    if (guard) {
        python.Py_DecRef(python.PyObject_CallMethod(guard, "__enter__", NULL));
        python_object *address = python_attribute(object, "_cdata");
        body = address ? python.PyLong_AsVoidPtr(address) : NULL;
        python.Py_DecRef(address);
        python.Py_DecRef(python.PyObject_CallMethod(guard, "__exit__", "sss", NULL, NULL, NULL));
        python.Py_DecRef(guard);
    }
    python.PyErr_Clear();
    for (int at = FIRST_TENSOR_WORD; body && at <= LAST_TENSOR_WORD; at++) {
        if (((void **)object)[at] == body) {
            return at;
        }
    }
    torch_note_gap("parameters and optimizer state have no role");
    return -1;
}

/* NULL for any other kind of object. */
static const struct torch_tensor *tensor_in(python_object *object)
{
    static int tensor_word;
    if (!tensor_class || !python.PyType_IsSubtype(object->type, tensor_class)) {
        return NULL;
    }
    if (!tensor_word) {
        tensor_word = find_tensor_word(object);
    }
    return tensor_word < 0 ? NULL : (const struct torch_tensor *)((void **)object + tensor_word);
}

static void name_tensors(python_object *tensors, const char *path, enum format_role role)
{
    python_object *key;
    python_object *value;
    for (ssize_t at = 0; tensors && python.PyDict_Next(tensors, &at, &key, &value);) {
        const struct torch_tensor *tensor = tensor_in(value);
        const char *own_name = tensor ? python.PyUnicode_AsUTF8(key) : NULL;
        if (own_name) {
            char name[NAME_BYTES];
            snprintf(name, sizeof name, "%s%s%s", path, *path ? "." : "", own_name);
            torch_set_role(tensor, role, name);
        }
        python.PyErr_Clear();
    }
}

void torch_name_parameters(python_object *fields, const char *path)
{
    if (fields) {
        name_tensors(python.PyDict_GetItemString(fields, "_parameters"), path,
                     FORMAT_ROLE_PARAMETER);
        name_tensors(python.PyDict_GetItemString(fields, "_buffers"), path, FORMAT_ROLE_BUFFER);
    }
}

/* A model that does not fit dies before its first call, which is when it would get its names. */
static python_object *new_parameter(python_object *callable, python_object *const *arguments,
                                    size_t count_and_flag, python_object *keyword_names)
{
    python_object *result = call_function(callable, arguments, count_and_flag, keyword_names);
    const struct torch_tensor *tensor = result ? tensor_in(result) : NULL;
    if (tensor) {
        torch_set_role(tensor, FORMAT_ROLE_PARAMETER, NULL);
    }
    return result;
}

/* An optimizer's `state` maps each parameter to a dictionary of its tensors. */
static void mark_state(python_object *optimizer)
{
    python_object *fields = python.PyObject_GenericGetDict(optimizer, NULL);
    python_object *state = fields ? python.PyDict_GetItemString(fields, "state") : NULL;
    python_object *owner;
    python_object *entries;
    for (ssize_t at = 0; state && python.PyDict_Next(state, &at, &owner, &entries);) {
        const struct torch_tensor *parameter = tensor_in(owner);
        python_object *value;
        for (ssize_t index = 0; parameter && python.PyDict_Next(entries, &index, NULL, &value);) {
            const struct torch_tensor *tensor = tensor_in(value);
            if (tensor) {
                torch_set_role_after(tensor, FORMAT_ROLE_OPTIMIZER_STATE, parameter);
            }
        }
    }
    python.Py_DecRef(fields);
    python.PyErr_Clear();
}

static python_object *step(python_object *callable, python_object *const *arguments,
                           size_t count_and_flag, python_object *keyword_names)
{
    python_object *result = call_function(callable, arguments, count_and_flag, keyword_names);
    if (result && python_argument_count(count_and_flag)) {
        mark_state(arguments[0]);
    }
    return result;
}

/* PyTorch passes each optimizer class's `step` through here once, and then calls it with *args. */
static python_object *meet_step(python_object *self, python_object *function)
{
    (void)self;
    python_vectorcall *real = call_function;
    if (function->type == python.PyFunction_Type && python_wrap(function, step, &real) &&
        real != call_function) {
        /* Another hook was there first, and `step` would pass it by. */
        python_wrap(function, real, &(python_vectorcall *){NULL});
    }
    return python.PyObject_CallMethod(profile_hook_step, "__call__", "(O)", function);
}

/* Python 3.11 would bypass a wrapper on this static method, so a built-in takes its place. */
static bool watch_optimizers(python_object *optimizer_class)
{
    static struct python_method method = {"profile_hook_step", meet_step,
                                          PYTHON_METHOD_ONE_ARGUMENT};
    profile_hook_step = python_attribute(optimizer_class, method.name);
    python_object *stand_in =
        profile_hook_step ? python.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
    bool watching =
        stand_in && python.PyObject_SetAttrString(optimizer_class, method.name, stand_in) == 0;
    python.Py_DecRef(stand_in);
    python.PyErr_Clear();
    return watching;
}

static bool hook_python(bool late)
{
    (void)late;
    python_object *optimizer_class =
        python_attribute(python_module("torch.optim.optimizer"), "Optimizer");
    if (!optimizer_class) {
        return false;
    }
    python_object *constructor =
        python_attribute(python_module("torch.nn.parameter"), "Parameter.__new__");
    tensor_class = python_attribute(python_module("torch._tensor"), "Tensor");
    bool watching = tensor_class && python_wrap(constructor, new_parameter, &call_function);
    if (!watching || !watch_optimizers(optimizer_class)) {
        torch_note_gap("parameters and optimizer state have no role");
    }
    python.Py_DecRef(constructor);
    python.Py_DecRef(optimizer_class);
    return true;
}

const struct runtime torch_parameter_runtime = {.python_imported = hook_python};
