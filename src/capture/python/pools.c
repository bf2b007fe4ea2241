/*
 * Carries the user's line from `ThreadPoolExecutor.submit` to the thread that does the work, whose
 * own stack may be all a library's. All under the GIL.
 */
#include "capture/python/python.h"

static const char ORIGIN[] = "_memtally_origin";

static python_vectorcall *real_make_item;
static python_vectorcall *real_run_item;

static python_object *make_item(python_object *callable, python_object *const *arguments,
                                size_t count_and_flag, python_object *keyword_names)
{
    python_object *result = real_make_item(callable, arguments, count_and_flag, keyword_names);
    struct record *record =
        result && python_argument_count(count_and_flag) ? capture_lock_if_open() : NULL;
    if (!record) {
        return result;
    }
    uint64_t origin = python_origin(record);
    capture_unlock(record);
    python_object *number = origin ? python.Py_BuildValue("L", (long long)origin) : NULL;
    if (number) {
        python.PyObject_SetAttrString(arguments[0], ORIGIN, number);
        python.Py_DecRef(number);
    }
    python.PyErr_Clear();
    return result;
}

static python_object *run_item(python_object *callable, python_object *const *arguments,
                               size_t count_and_flag, python_object *keyword_names)
{
    python_object *number =
        python_argument_count(count_and_flag) ? python_attribute(arguments[0], ORIGIN) : NULL;
    python_work_for(number ? (uint64_t)python.PyLong_AsLongLong(number) : 0);
    python.Py_DecRef(number);
    python_object *result = real_run_item(callable, arguments, count_and_flag, keyword_names);
    python_work_for(0);
    return result;
}

/*
 * Some versions inline a call to a method that is a plain function, and so bypass its wrapper. The
 * inner of these two is not one, but shows the function's attributes; the outer binds it.
 */
static void wrap_method(python_object *class, const char *name, python_vectorcall *wrapper,
                        python_vectorcall **real)
{
    python_object *(*new_method)(python_object *);
    *(void **)&new_method = objects_symbol("PyInstanceMethod_New");
    python_object *function = python_attribute(class, name);
    if (new_method && function && function->type == python.PyFunction_Type &&
        python_wrap(function, wrapper, real)) {
        python_object *inner = new_method(function);
        python_object *outer = inner ? new_method(inner) : NULL;
        if (outer) {
            python.PyObject_SetAttrString(class, name, outer);
        }
        python.Py_DecRef(outer);
        python.Py_DecRef(inner);
    }
    python.Py_DecRef(function);
    python.PyErr_Clear();
}

static bool hook_pools(bool late)
{
    (void)late;
    python_object *class = python_global("concurrent.futures.thread", "_WorkItem");
    if (class) {
        wrap_method(class, "__init__", make_item, &real_make_item);
        wrap_method(class, "run", run_item, &real_run_item);
    }
    return class;
}

const struct runtime python_pool_runtime = {.python_imported = hook_pools};
