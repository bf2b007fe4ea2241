/* Top-level module calls, functions under torch.compile, and their compiles. All under the GIL. */
#include "capture/torch/spans.h"

#include <stdio.h>
#include <string.h>

#include "capture/models/models.h"
#include "capture/torch/torch.h"

enum { NAME_BYTES = 256 };

/* The outermost model that this thread is in. Whatever that calls is part of it. */
static _Thread_local struct known_model *running;

/* Checkpointing runs parts of a model again in backward, and ends them early with an exception. */
static bool is_in_backward(void)
{
    static int (*current_pass)(void);
    static bool was_sought;
    if (!was_sought) {
        was_sought = true;
        *(void **)&current_pass = objects_symbol("_ZN5torch8autograd25get_current_graph_task_idEv");
    }
    return current_pass && current_pass() != -1;
}

static inline python_object *execute(struct known_model *known, python_vectorcall *call,
                                     python_object *callable, python_object *const *arguments,
                                     size_t count_and_flag, python_object *keyword_names)
{
    if (!known) {
        return call(callable, arguments, count_and_flag, keyword_names);
    }
    int64_t span = memtally_execute_begin(known->model);
    running = known;
    python_object *result = call(callable, arguments, count_and_flag, keyword_names);
    running = NULL;
    models_end_span(span, result);
    return result;
}

static __attribute__((noinline)) struct known_model *meet_module(python_object *module,
                                                                 const char *name)
{
    char original[NAME_BYTES];
    if (strcmp(name, "OptimizedModule") == 0 &&
        models_text_attribute(module, "_orig_mod.__class__.__name__", original, sizeof original)) {
        name = original;
    }
    return models_find_python() ? models_open_for(module, name) : NULL;
}

python_object *torch_call_as_model(python_object *module, const char *name, python_vectorcall *call,
                                   python_object *callable, python_object *const *arguments,
                                   size_t count_and_flag, python_object *keyword_names)
{
    struct known_model *known = NULL;
    if (!running && !is_in_backward() && !(known = models_find(module))) {
        known = meet_module(module, name);
    }
    return execute(known, call, callable, arguments, count_and_flag, keyword_names);
}

/* ---- torch.compile ---- */

static python_vectorcall *real_function;
static python_vectorcall *real_context_call;
static python_vectorcall *real_compile;
static void *(*frame_evaluator_of)(void *interpreter);
static void *default_frame_evaluator;
static python_object *graph_break_error;

/* The program can still call the original function, and then Dynamo's evaluator is not in place. */
static python_object *call_function(python_object *function, python_object *const *arguments,
                                    size_t count_and_flag, python_object *keyword_names)
{
    struct known_model *known = NULL;
    if (!running && !is_in_backward() &&
        frame_evaluator_of(python.PyInterpreterState_Get()) != default_frame_evaluator &&
        !(known = models_find(function))) {
        char name[NAME_BYTES] = "function";
        models_text_attribute(function, "__qualname__", name, sizeof name);
        known = models_open_for(function, name);
    }
    return execute(known, real_function, function, arguments, count_and_flag, keyword_names);
}

/*
 * Python 3.11 would call what torch.compile returns without going through a wrapper. But that calls
 * the original function with *args, so the wrapper goes on the original.
 */
static void watch_original(python_object *compiled)
{
    python_object *original = python_attribute(compiled, "_torchdynamo_orig_callable");
    python_object *unbound = python_attribute(original, "__func__");
    python_object *function = unbound ? unbound : original;
    char name[NAME_BYTES] = "";
    if (function && function->type == python.PyFunction_Type &&
        models_text_attribute(function, "__name__", name, sizeof name) &&
        !strstr(name, "_call_impl") && strcmp(name, "__call__") != 0) {
        python_wrap(function, call_function, &real_function);
    }
    python.Py_DecRef(unbound);
    python.Py_DecRef(original);
}

static python_object *call_context(python_object *callable, python_object *const *arguments,
                                   size_t count_and_flag, python_object *keyword_names)
{
    python_object *compiled = real_context_call(callable, arguments, count_and_flag, keyword_names);
    if (compiled && compiled->type == python.PyFunction_Type) {
        watch_original(compiled);
    }
    return compiled;
}

static python_object *compile(python_object *callable, python_object *const *arguments,
                              size_t count_and_flag, python_object *keyword_names)
{
    struct known_model *outer = running;
    if (!outer) {
        char name[NAME_BYTES] = "torch.compile";
        if (python_argument_count(count_and_flag)) {
            models_text_attribute(arguments[0], "co_name", name, sizeof name);
        }
        running = models_open(name);
    }
    int64_t span = running ? memtally_compile_begin(running->model) : 0;
    python_object *result = real_compile(callable, arguments, count_and_flag, keyword_names);
    /* Dynamo runs such a frame uncompiled. If it raises instead, the execution fails. */
    bool gave_up = !result && models_python.PyErr_ExceptionMatches(graph_break_error);
    models_end_span(span, gave_up ? graph_break_error : result);
    if (!outer) {
        models_close(running);
        running = NULL;
    }
    return result;
}

static bool wrap_attribute(python_object *module, const char *path, python_vectorcall *wrapper,
                           python_vectorcall **real)
{
    python_object *function = python_attribute(module, path);
    bool wrapped = python_wrap(function, wrapper, real);
    python.Py_DecRef(function);
    return wrapped;
}

static bool hook_dynamo(bool late)
{
    (void)late;
    python_object *dynamo = models_imported("torch._dynamo");
    if (!dynamo) {
        return false;
    }
    *(void **)&frame_evaluator_of = objects_symbol("_PyInterpreterState_GetEvalFrameFunc");
    default_frame_evaluator = objects_symbol("_PyEval_EvalFrameDefault");
    graph_break_error = python_attribute(dynamo, "exc.Unsupported");
    if (!frame_evaluator_of || !default_frame_evaluator || !graph_break_error ||
        !models_find_python() ||
        !wrap_attribute(dynamo, "eval_frame.OptimizeContext.__call__", call_context,
                        &real_context_call) ||
        !wrap_attribute(python_module("torch._dynamo.convert_frame"), "_compile", compile,
                        &real_compile)) {
        torch_note_gap("the spans of torch.compile are missing");
    }
    return true;
}

const struct runtime torch_compile_runtime = {.python_imported = hook_dynamo};
