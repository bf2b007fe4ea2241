/* Finds the interpreter, and learns of its imports and its exit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/python/layout.h"
#include "capture/python/python.h"

struct python_api python;

enum { OBJECT_ARENA_BYTES = 1 << 20 };

static _Atomic bool found;
static struct object interpreter;
static int (*is_finalizing)(void);
static python_vectorcall *real_find_and_load;

static bool find_api(void)
{
    bool complete = true;
#define FIND_OBJECT(name) complete &= (*(void **)&python.name = objects_symbol(#name)) != NULL;
#define FIND_FUNCTION(result, name, parameters) FIND_OBJECT(name)
    PYTHON_FUNCTIONS(FIND_FUNCTION)
    PYTHON_OBJECTS(FIND_OBJECT)
    return complete;
}

static const struct python_layout *layout_for(const struct object *object, const char *version)
{
    bool is_free_threaded = object_symbol(object, "_Py_DecRefShared");
    long minor = strncmp(version, "3.", 2) == 0 ? strtol(version + 2, NULL, 10) : 0;
    for (size_t at = 0; !is_free_threaded && at < CAPTURE_COUNT(PYTHON_LAYOUTS); at++) {
        if (PYTHON_LAYOUTS[at].minor_version == minor) {
            return &PYTHON_LAYOUTS[at];
        }
    }
    return NULL;
}

static void find_interpreter(const struct object *object)
{
    static bool tried;
    const char *(*get_version)(void) =
        (const char *(*)(void))object_symbol(object, "Py_GetVersion");
    if (!get_version || tried) {
        return;
    }
    tried = true;
    const char *version = get_version();
    const struct python_layout *layout = layout_for(object, version);
    if (!layout || !find_api()) {
        char sentence[FORMAT_GAP_BYTES];
        snprintf(sentence, sizeof sentence,
                 "This build of Python (%.*s) is not supported, so lines, modules and the arrays "
                 "of runtimes that are hooked through Python are missing.",
                 (int)strcspn(version, " "), version);
        process_note_gap(sentence);
        return;
    }
    is_finalizing = (int (*)(void))object_symbol(
        object, layout->minor_version < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
    python_stacks_start(layout);
    interpreter = *object;
    found = true;
    if (!objects_preloaded()) {
        static void *unused = &unused;
        object_patch(object, &(struct hook)HOOK("dlsym", dlsym_hook, unused), 1);
    }
}

bool python_is_object_arena(const void *caller, size_t bytes)
{
    return found && bytes == OBJECT_ARENA_BYTES && object_contains(&interpreter, caller);
}

static void mark_exit(struct record *record)
{
    python_stacks_stop();
    record_mark_exit(record);
}

void python_notice_exit(struct record *record)
{
    if (found && is_finalizing && is_finalizing()) {
        mark_exit(record);
    }
}

static python_object *at_exit(python_object *self, python_object *unused)
{
    (void)self, (void)unused;
    uint32_t ending = python_ending_flag();
    struct record *record = capture_lock_if_open();
    if (record) {
        record_set_flag(record, ending);
        mark_exit(record);
        capture_unlock(record);
    } else {
        python_stacks_stop();
    }
    return python.Py_BuildValue("");
}

static void watch_exit(void)
{
    static struct python_method method = {"memtally_at_exit", at_exit, PYTHON_METHOD_NOARGS};
    python_object *atexit = python.PyImport_ImportModule("atexit");
    python_object *callback = atexit ? python.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
    if (callback) {
        python.Py_DecRef(python.PyObject_CallMethod(atexit, "register", "O", callback));
    }
    python.Py_DecRef(callback);
    python.Py_DecRef(atexit);
    python.PyErr_Clear();
}

static python_object *find_and_load(python_object *callable, python_object *const *arguments,
                                    size_t count_and_flag, python_object *keyword_names)
{
    python_object *module = real_find_and_load(callable, arguments, count_and_flag, keyword_names);
    if (module) {
        runtimes_python_imported(false);
    }
    return module;
}

void python_attach(bool late)
{
    static bool attached;
    if (!found || attached || !python.Py_IsInitialized() || !python.PyGILState_Check() ||
        python.PyInterpreterState_Get() != python.PyInterpreterState_Main()) {
        return;
    }
    attached = true;
    python_stacks_adopt_thread();
    watch_exit();
    python_object *function =
        python_attribute(python_module("_frozen_importlib"), "_find_and_load");
    if (!python_wrap(function, find_and_load, &real_find_and_load)) {
        process_note_gap("Python's imports cannot be watched, so modules and the arrays of "
                         "runtimes that are hooked through Python are missing.");
    }
    python.Py_DecRef(function);
    runtimes_python_imported(late);
}

/* Every runtime has an extension module, and Python asks for its entry point under the GIL. */
static void *attach_at_first_extension(void *handle, const char *name)
{
    (void)handle;
    if (strncmp(name, "PyInit_", strlen("PyInit_")) == 0) {
        python_attach(false);
    }
    return NULL;
}

const struct runtime python_runtime = {
    .object_loaded = find_interpreter,
    .symbol_wanted = attach_at_first_extension,
};
