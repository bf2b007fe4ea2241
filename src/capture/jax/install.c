/* Puts the hooks in place once JAX has been imported, and says so when one does not fit. */
#include <stdio.h>

#include "capture/jax/jax.h"
#include "capture/models/models.h"

/* Python never unloads an extension, so this stays good. */
static struct object library;

void jax_note_gap(const char *loss)
{
    char sentence[FORMAT_GAP_BYTES];
    snprintf(sentence, sizeof sentence, "This build of JAX is not fully supported: %s.", loss);
    process_note_gap(sentence);
}

static void find_library(const struct object *object)
{
    if (!object_is(object, "libjax_common.so") && !object_is(object, "xla_extension.so")) {
        return;
    }
    library = *object;
    /* This is how it finds its plugins. */
    if (!objects_preloaded()) {
        static void *unused = &unused;
        object_patch(object, &(struct hook)HOOK("dlsym", dlsym_hook, unused), 1);
    }
}

static bool hook_library(void)
{
#if defined(__x86_64__)
    if (library.path && claims_start() && jax_find_classes(&library) && jax_watch_runs(&library)) {
        jax_watch_memory();
        jax_watch_buffers();
        jax_watch_dispatches();
        return true;
    }
#endif
    return false;
}

/* Asking whether an array is ready puts a question to each of its buffers, and never waits. */
static void adopt_arrays_of(python_object *backend)
{
    python_object *arrays = python.PyObject_CallMethod(backend, "live_arrays", NULL);
    if (!arrays) {
        jax_note_gap("arrays made before memtally.start() are not counted");
    }
    jax_is_adopting = true;
    for (ssize_t at = 0; arrays && at < python.PyList_Size(arrays); at++) {
        python.Py_DecRef(
            python.PyObject_CallMethod(python.PyList_GetItem(arrays, at), "is_ready", NULL));
        python.PyErr_Clear();
    }
    jax_is_adopting = false;
    python.Py_DecRef(arrays);
    python.PyErr_Clear();
}

/* jax.live_arrays() would start a backend if there were none. */
static void adopt_arrays(void)
{
    python_object *backends = python_global("jax._src.xla_bridge", "_backends");
    python_object *backend;
    if (!backends) {
        jax_note_gap("arrays made before memtally.start() are not counted");
    }
    for (ssize_t at = 0; backends && python.PyDict_Next(backends, &at, NULL, &backend);) {
        adopt_arrays_of(backend);
    }
}

static bool hook_jax(bool late)
{
    if (!models_imported("jax")) {
        return false;
    }
    runtimes_scan();
    if (!hook_library()) {
        jax_note_gap("its arrays, temp space and spans on CPU devices are missing");
        return true;
    }
    xla_framework_opens_spans = true;
    if (!jax_watch_compiles()) {
        jax_note_gap("its compiles are not counted");
    }
    if (late) {
        adopt_arrays();
    }
    return true;
}

const struct runtime jax_runtime = {.object_loaded = find_library, .python_imported = hook_jax};
