/* memtally.span and memtally.Model. */
#include "binding.h"

struct model {
    PyObject_HEAD memtally_model *model;
};

struct span {
    PyObject_HEAD
        /* The str that names a phase, or the Model. */
        PyObject *subject;
    enum memtally_event_kind kind;
    /* 0 unless it is open. */
    int64_t key;
    struct memtally_span_result result;
};

static PyTypeObject *span_type;

/* Spans come and go one after another, so one spare saves nearly every allocation. */
static struct span *spare_span;

static PyObject *new_span(PyObject *subject, enum memtally_event_kind kind)
{
    struct span *span = spare_span ? (struct span *)PyObject_Init((PyObject *)spare_span, span_type)
                                   : PyObject_New(struct span, span_type);
    spare_span = NULL;
    if (span) {
        span->subject = Py_NewRef(subject);
        span->kind = kind;
        span->key = 0;
        span->result.struct_size = 0;
    }
    return (PyObject *)span;
}

static void span_dealloc(struct span *span)
{
    if (span->key) {
        memtally_span_end(span->key, NULL);
    }
    Py_DECREF(span->subject);
    if (spare_span) {
        PyObject_Free(span);
    } else {
        spare_span = span;
    }
    Py_DECREF(span_type);
}

static bool check_name(PyObject *name)
{
    if (!name || (!PyUnicode_CheckExact(name) && !PyUnicode_Check(name))) {
        PyErr_SetString(PyExc_TypeError, "expected a name, which is a str");
        return false;
    }
    return true;
}

static PyObject *span_function(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count, PyObject *keywords)
{
    static const char *const names[] = {"name", NULL};
    PyObject *name = NULL;
    bool valid = match_arguments(names, &name, arguments, count, keywords) && check_name(name);
    return valid ? new_span(name, MEMTALLY_EVENT_PHASE) : NULL;
}

static PyObject *span_enter(struct span *span, PyObject *Py_UNUSED(nothing))
{
    if (span->key) {
        return PyErr_Format(PyExc_RuntimeError, "this span is already open; make another to nest");
    }
    int64_t key;
    if (span->kind == MEMTALLY_EVENT_PHASE) {
        const char *name = PyUnicode_AsUTF8AndSize(span->subject, NULL);
        if (!name) {
            return NULL;
        }
        key = memtally_span_begin(name);
    } else {
        memtally_model *model = ((struct model *)span->subject)->model;
        key = span->kind == MEMTALLY_EVENT_COMPILE ? memtally_compile_begin(model)
                                                   : memtally_execute_begin(model);
    }
    if (key == MEMTALLY_ERROR_ARGUMENT) {
        return PyErr_Format(PyExc_ValueError, span->kind == MEMTALLY_EVENT_PHASE
                                                  ? "a span's name must not be empty"
                                                  : "the model has been closed");
    }
    /* A span that found no room is a gap, and no reason to stop the program. */
    if (key == MEMTALLY_ERROR_NOT_STARTED) {
        return raise_error((int)key, NULL);
    }
    span->key = key;
    span->result.struct_size = 0;
    return Py_NewRef((PyObject *)span);
}

/* Whatever describing the exception raises is dropped, so that the exception itself goes on. */
static int fail(int64_t key, PyObject *type, PyObject *value, struct memtally_span_result *result)
{
    PyObject *name = PyObject_GetAttrString(type, "__name__");
    PyObject *encoded_name = name ? encode_text(name) : NULL;
    PyErr_Clear();
    PyObject *message = encode_text(value);
    PyErr_Clear();
    int error = memtally_span_fail(key, encoded_name ? encoded_text(encoded_name) : NULL,
                                   message ? encoded_text(message) : NULL, result);
    Py_XDECREF(name);
    Py_XDECREF(encoded_name);
    Py_XDECREF(message);
    return error;
}

static PyObject *span_exit(struct span *span, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 3) {
        return PyErr_Format(PyExc_TypeError, "expected 3 arguments, got %zd", count);
    }
    if (!span->key) {
        return PyErr_Format(PyExc_RuntimeError, "this span is not open");
    }
    int64_t key = span->key;
    span->key = 0;
    span->result.struct_size = sizeof span->result;
    /* A generator that is closed early has not failed. */
    bool failed =
        arguments[0] != Py_None && !PyErr_GivenExceptionMatches(arguments[0], PyExc_GeneratorExit);
    /* This fails for a span that found no room, or that a forked child has inherited. */
    if (failed ? fail(key, arguments[0], arguments[1], &span->result)
               : memtally_span_end(key, &span->result)) {
        span->result.struct_size = 0;
    }
    return Py_NewRef(Py_None);
}

static PyObject *span_figure(struct span *span, void *is_peak)
{
    if (!span->result.struct_size) {
        return Py_NewRef(Py_None);
    }
    return warn_of_gaps()
               ? PyLong_FromLongLong(is_peak ? span->result.peak_bytes : span->result.net_bytes)
               : NULL;
}

static PyObject *span_copy(struct span *span, PyObject *Py_UNUSED(nothing))
{
    return new_span(span->subject, span->kind);
}

static PyObject *span_decorate(PyObject *span, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"function", NULL};
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O", names, &function)) {
        return NULL;
    }
    PyObject *module = PyImport_ImportModule("memtally._decorator");
    PyObject *wrapper =
        module ? PyObject_CallMethod(module, "decorate", "OO", span, function) : NULL;
    Py_XDECREF(module);
    return wrapper;
}

static PyObject *model_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"name", NULL};
    const char *name;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s", names, &name)) {
        return NULL;
    }
    if (!*name) {
        return PyErr_Format(PyExc_ValueError, "a model's name must not be empty");
    }
    struct model *model = PyObject_New(struct model, type);
    int error = model ? memtally_model_open(name, &model->model) : 0;
    if (error) {
        Py_DECREF(model);
        return raise_error(error, NULL);
    }
    return (PyObject *)model;
}

static PyObject *model_close(struct model *model, PyObject *Py_UNUSED(nothing))
{
    memtally_model_close(model->model);
    model->model = NULL;
    return Py_NewRef(Py_None);
}

static void model_dealloc(struct model *model)
{
    PyTypeObject *type = Py_TYPE((PyObject *)model);
    memtally_model_close(model->model);
    PyObject_Free(model);
    Py_DECREF(type);
}

static PyObject *model_compile(PyObject *model, PyObject *Py_UNUSED(nothing))
{
    return new_span(model, MEMTALLY_EVENT_COMPILE);
}

static PyObject *model_execute(PyObject *model, PyObject *Py_UNUSED(nothing))
{
    return new_span(model, MEMTALLY_EVENT_EXECUTE);
}

static int add_model_type(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"compile", model_compile, METH_NOARGS,
         "compile($self, /)\n--\n\nA span for loading or compiling the model."},
        {"execute", model_execute, METH_NOARGS,
         "execute($self, /)\n--\n\nA span for one inference."},
        {"close", METHOD(model_close), METH_NOARGS,
         "close($self, /)\n--\n\nSays that the model is unloaded. Collecting it does so too."},
        {NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, "Model(name)\n--\n\nOne load of a model, for runtimes that are not hooked."},
        {Py_tp_new, model_new},
        {Py_tp_dealloc, model_dealloc},
        {Py_tp_methods, methods},
        {0},
    };
    static PyType_Spec spec = {"memtally.Model", sizeof(struct model), 0, Py_TPFLAGS_DEFAULT,
                               slots};
    PyObject *type = PyType_FromSpec(&spec);
    int error = PyModule_AddObjectRef(module, "Model", type);
    Py_XDECREF(type);
    return error;
}

int add_spans(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"__enter__", METHOD(span_enter), METH_NOARGS},
        {"__exit__", METHOD(span_exit), METH_FASTCALL},
        {"__copy__", METHOD(span_copy), METH_NOARGS},
        {NULL},
    };
    static PyGetSetDef figures[] = {
        {"peak_bytes", (getter)span_figure, NULL,
         "The most that array bytes rose in the span; None until it ends.", &span_type},
        {"net_bytes", (getter)span_figure, NULL,
         "Array bytes at the end less those at the start; None until it ends.", NULL},
        {NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, "A context manager and decorator. Make one with memtally.span()."},
        {Py_tp_dealloc, span_dealloc},
        {Py_tp_call, span_decorate},
        {Py_tp_methods, methods},
        {Py_tp_getset, figures},
        {0},
    };
    static PyType_Spec spec = {
        "memtally.Span", sizeof(struct span), 0,
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots};
    static PyMethodDef functions[] = {
        FAST_METHOD(
            "span", span_function,
            "span(name)\n--\n\nA named phase of the program, for `with` or as a decorator."),
        {NULL},
    };
    span_type = (PyTypeObject *)PyType_FromSpec(&spec);
    if (!span_type || PyModule_AddType(module, span_type) || add_model_type(module)) {
        return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
