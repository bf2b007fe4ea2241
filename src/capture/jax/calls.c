/* Compiles and executions as spans, for every device that JAX drives. */
#include <string.h>

#include "capture/jax/jax.h"
#include "capture/models/models.h"

enum { PYTHON_METHOD_KEYWORDS = 2 };

_Thread_local struct jax_dispatch *jax_dispatch;

void jax_fail_for_memory(int64_t span)
{
    memtally_span_fail(span, "RESOURCE_EXHAUSTED", "XLA could not allocate the execution's memory",
                       NULL);
}

/* jaxlib has been built with both C++ libraries, whose string_views differ in their order. */
static const struct xla_function *function_of(const struct jax_object *executable)
{
    struct jax_span name = JAX_CALL(struct jax_span, executable, JAX_EXECUTABLE_NAME);
    if ((uintptr_t)name.data < name.count) {
        return xla_function_named((const char *)name.count, (uintptr_t)name.data);
    }
    return xla_function_named(name.data, name.count);
}

static uintptr_t *execute(uintptr_t *result, struct jax_object *executable, void *arguments,
                          size_t argument_count, void *options, void *devices)
{
    struct jax_dispatch dispatch = {.function = function_of(executable)};
    struct jax_dispatch *outer = jax_dispatch;
    dispatch.span = xla_execute_begin(dispatch.function);
    jax_dispatch = &dispatch;
    jax_runs_begin_dispatch(&dispatch);
    JAX_REAL(void, JAX_EXECUTABLE_EXECUTE, void *, void *, void *, size_t, void *, void *)
    (result, executable, arguments, argument_count, options, devices);
    jax_runs_end_dispatch(&dispatch);
    jax_dispatch = outer;
    if (dispatch.span > 0 && dispatch.has_failed) {
        jax_fail_for_memory(dispatch.span);
    } else if (dispatch.span > 0 && *result != JAX_STATUS_OK) {
        memtally_span_fail(dispatch.span, "JaxRuntimeError", NULL, NULL);
    } else if (dispatch.span > 0) {
        memtally_span_end(dispatch.span, NULL);
    }
    return result;
}

void jax_watch_dispatches(void)
{
    jax_hook(JAX_EXECUTABLE_EXECUTE, execute);
}

/* The MLIR module's name, which the executable will have too. */
static const struct xla_function *function_being_compiled(python_object *arguments)
{
    char name[sizeof(struct xla_function)] = "(unnamed)";
    python_object *attributes =
        python_attribute(python.PyTuple_GetItem(arguments, 1), "operation.attributes");
    python_object *symbol =
        attributes ? python.PyObject_CallMethod(attributes, "__getitem__", "s", "sym_name") : NULL;
    models_text_attribute(symbol, "value", name, sizeof name);
    python.Py_DecRef(symbol);
    python.Py_DecRef(attributes);
    return xla_function_named(name, strlen(name));
}

static python_object *compile(python_object *real, python_object *arguments,
                              python_object *keywords)
{
    int64_t span = xla_compile_begin(function_being_compiled(arguments));
    python_object *result = models_python.PyObject_Call(real, arguments, keywords);
    if (span > 0) {
        models_end_span(span, result);
    }
    return result;
}

/* The function is replaced, since Python 3.11 would bypass python_wrap here. */
bool jax_watch_compiles(void)
{
    static struct python_method method = {"compile_or_get_cached", (void *)compile,
                                          PYTHON_METHOD_VARARGS | PYTHON_METHOD_KEYWORDS};
    static const char MODULE[] = "jax._src.compiler";
    python_object *real = models_find_python() ? python_global(MODULE, method.name) : NULL;
    python_object *wrapper = real ? python.PyCFunction_NewEx(&method, real, NULL) : NULL;
    bool is_wrapped =
        wrapper && python.PyObject_SetAttrString(python_module(MODULE), method.name, wrapper) == 0;
    python.Py_DecRef(wrapper);
    return is_wrapped;
}
