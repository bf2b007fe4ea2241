/*
 * The Python module exports no C API, so the methods of its session class are replaced. Each
 * replacement keeps the original's name, signature and documentation, and adds no frame.
 */
#include <stdio.h>

#include "capture/onnxruntime/onnxruntime.h"

#define AS_METHOD(function)                                                                        \
    ((python_object * (*)(python_object *, python_object *))(void (*)(void))(function))

enum { WITH_KEYWORDS = PYTHON_METHOD_VARARGS | 2, CALLBACK_POSITION = 3, ERROR_POSITION = 2 };

static void name_session(python_object *session, char name[ORT_NAME_BYTES])
{
    char path[OS_PATH_BYTES];
    if (models_text_attribute(session, "_model_path", path, sizeof path)) {
        ort_name_from_path(path, name);
        return;
    }
    python_object *model = python_attribute(session, "_model_bytes");
    char *bytes = NULL;
    ssize_t length = 0;
    if (model && models_python.PyBytes_AsStringAndSize(model, &bytes, &length) != 0) {
        python.PyErr_Clear();
    }
    ort_name_from_bytes(bytes, (size_t)length, name);
    python.Py_DecRef(model);
}

static void release_arena(void *arena)
{
    ort_arena_release(arena);
}

/* A session that is first met in a run has chunks that nobody saw, so it gets no arena. */
static struct known_model *session_of(python_object *arguments, bool is_being_created)
{
    if (python.PyTuple_Size(arguments) < 1) {
        return NULL;
    }
    python_object *session = python.PyTuple_GetItem(arguments, 0);
    struct known_model *known = models_find(session);
    if (!known) {
        char name[ORT_NAME_BYTES];
        name_session(session, name);
        if ((known = models_open_for(session, name)) && is_being_created) {
            known->data = ort_arena_new();
            known->release = release_arena;
        }
    }
    return known;
}

static python_object *call_in_span(enum memtally_event_kind kind, python_object *original,
                                   python_object *arguments, python_object *keywords)
{
    bool is_compile = kind == MEMTALLY_EVENT_COMPILE;
    struct known_model *known = session_of(arguments, is_compile);
    if (!known) {
        return models_python.PyObject_Call(original, arguments, keywords);
    }
    int64_t span = (is_compile ? memtally_compile_begin : memtally_execute_begin)(known->model);
    struct ort_arena *outer = ort_arena_enter(known->data);
    python_object *result = models_python.PyObject_Call(original, arguments, keywords);
    ort_arena_leave(outer);
    ort_report_pool(span, MEMTALLY_UNKNOWN, ort_arena_reserved(known->data));
    models_end_span(span, result);
    return result;
}

static python_object *create(python_object *original, python_object *arguments,
                             python_object *keywords)
{
    return call_in_span(MEMTALLY_EVENT_COMPILE, original, arguments, keywords);
}

static python_object *run(python_object *original, python_object *arguments,
                          python_object *keywords)
{
    return call_in_span(MEMTALLY_EVENT_EXECUTE, original, arguments, keywords);
}

/* `run` is (span, the session's address, the program's callback). */
static python_object *finish_async_run(python_object *run, python_object *arguments)
{
    int64_t span = python.PyLong_AsLongLong(python.PyTuple_GetItem(run, 0));
    const struct known_model *known =
        models_find(python.PyLong_AsVoidPtr(python.PyTuple_GetItem(run, 1)));
    ort_report_pool(span, MEMTALLY_UNKNOWN, ort_arena_reserved(known ? known->data : NULL));
    python_object *error = python.PyTuple_GetItem(arguments, ERROR_POSITION);
    const char *message = error ? python.PyUnicode_AsUTF8(error) : NULL;
    python.PyErr_Clear();
    if (message && *message) {
        memtally_span_fail(span, "Fail", message, NULL);
    } else {
        memtally_span_end(span, NULL);
    }
    return models_python.PyObject_Call(python.PyTuple_GetItem(run, 2), arguments, NULL);
}

static python_object *call_with_callback(python_object *original, python_object *arguments,
                                         python_object *keywords, python_object *callback)
{
    ssize_t count = python.PyTuple_Size(arguments);
    bool is_positional = count > CALLBACK_POSITION;
    python_object *copy =
        is_positional ? models_python.PyTuple_New(count) : models_python.PyDict_Copy(keywords);
    for (ssize_t at = 0; copy && is_positional && at < count; at++) {
        python_object *item =
            at == CALLBACK_POSITION ? callback : python.PyTuple_GetItem(arguments, at);
        python.Py_IncRef(item);
        models_python.PyTuple_SetItem(copy, at, item);
    }
    python_object *result = NULL;
    if (copy && is_positional) {
        result = models_python.PyObject_Call(original, copy, keywords);
    } else if (copy && models_python.PyDict_SetItemString(copy, "callback", callback) == 0) {
        result = models_python.PyObject_Call(original, arguments, copy);
    }
    python.Py_DecRef(copy);
    return result;
}

static python_object *run_async(python_object *original, python_object *arguments,
                                python_object *keywords)
{
    static struct python_method finish = {"memtally_finish", finish_async_run,
                                          PYTHON_METHOD_VARARGS};
    python_object *callback = python.PyTuple_Size(arguments) > CALLBACK_POSITION
                                  ? python.PyTuple_GetItem(arguments, CALLBACK_POSITION)
                              : keywords ? python.PyDict_GetItemString(keywords, "callback")
                                         : NULL;
    struct known_model *known = callback ? session_of(arguments, false) : NULL;
    if (!known) {
        return models_python.PyObject_Call(original, arguments, keywords);
    }
    int64_t span = memtally_execute_begin(known->model);
    ort_arena_leave(ort_arena_enter(known->data));
    python_object *state =
        python.Py_BuildValue("(LnO)", (long long)span, (ssize_t)known->object, callback);
    python_object *wrapper = state ? python.PyCFunction_NewEx(&finish, state, NULL) : NULL;
    python_object *result =
        wrapper ? call_with_callback(original, arguments, keywords, wrapper) : NULL;
    if (!result) {
        models_end_span(span, NULL);
    }
    python.Py_DecRef(wrapper);
    python.Py_DecRef(state);
    return result;
}

/* A partial can take on the original's attributes, and an instancemethod makes it bind. */
static bool replace_method(python_object *type, struct python_method *method)
{
    python_object *functools = python.PyImport_ImportModule("functools");
    python_object *original = functools ? python_attribute(type, method->name) : NULL;
    python_object *function = original ? python.PyCFunction_NewEx(method, original, NULL) : NULL;
    python_object *partial =
        function ? python.PyObject_CallMethod(functools, "partial", "O", function) : NULL;
    python_object *updated =
        partial ? python.PyObject_CallMethod(functools, "update_wrapper", "OO", partial, original)
                : NULL;
    python_object *binding = updated ? models_python.PyInstanceMethod_New(updated) : NULL;
    bool replaced = binding && python.PyObject_SetAttrString(type, method->name, binding) == 0;
    python.PyErr_Clear();
    python_object *held[] = {binding, updated, partial, function, original, functools};
    for (size_t at = 0; at < CAPTURE_COUNT(held); at++) {
        python.Py_DecRef(held[at]);
    }
    return replaced;
}

bool ort_hook_python(bool late)
{
    (void)late;
    /* Every supported version has the first two. */
    static struct python_method methods[] = {
        {"_create_inference_session", AS_METHOD(create), WITH_KEYWORDS},
        {"run", AS_METHOD(run), WITH_KEYWORDS},
        {"run_with_iobinding", AS_METHOD(run), WITH_KEYWORDS},
        {"run_with_ort_values", AS_METHOD(run), WITH_KEYWORDS},
        {"run_with_ortvaluevector", AS_METHOD(run), WITH_KEYWORDS},
        {"run_async", AS_METHOD(run_async), WITH_KEYWORDS},
    };
    python_object *package = models_imported("onnxruntime");
    if (!package) {
        return false;
    }
    python_object *type =
        models_find_python() ? python_attribute(package, "InferenceSession") : NULL;
    for (size_t at = 0; at < CAPTURE_COUNT(methods); at++) {
        if (!(type && replace_method(type, &methods[at])) && at < 2) {
            ort_note_gap("this version is not supported, so spans are missing");
        }
    }
    python.Py_DecRef(type);
    return true;
}
