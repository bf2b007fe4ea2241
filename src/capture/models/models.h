/* The models that hooks have met, each under the address of the runtime's own object. */
#ifndef MEMTALLY_CAPTURE_MODELS_H
#define MEMTALLY_CAPTURE_MODELS_H

#include "capture/python/python.h"
#include "memtally.h"

struct known_model {
    const void *object;
    struct known_model *next;
    memtally_model *model;
    /* For the runtime's hooks. `release` is called with it when the model goes. */
    void *data;
    void (*release)(void *data);
    python_object *weak_reference;
};

/* ---- table.c: without the record's lock ---- */

struct known_model *models_find(const void *object);
/* A new load, which is in no table yet. NULL if it cannot be recorded. */
struct known_model *models_open(const char *name);
void models_insert(struct known_model *known, const void *object);
/* Takes it out of the table if it is there, and closes the load. NULL is ignored. */
void models_close(struct known_model *known);

/* ---- python.c: with the GIL held, and after models_find_python ---- */

// clang-format off
#define MODELS_PYTHON_FUNCTIONS(X) \
    X(int, PyBytes_AsStringAndSize, (python_object *, char **, ssize_t *)) \
    X(python_object *, PyDict_Copy, (python_object *)) \
    X(int, PyDict_SetItemString, (python_object *, const char *, python_object *)) \
    X(int, PyErr_ExceptionMatches, (python_object *)) \
    X(void, PyErr_Fetch, (python_object **, python_object **, python_object **)) \
    X(void, PyErr_NormalizeException, (python_object **, python_object **, python_object **)) \
    X(void, PyErr_Restore, (python_object *, python_object *, python_object *)) \
    X(python_object *, PyInstanceMethod_New, (python_object *)) \
    X(python_object *, PyObject_Call, (python_object *, python_object *, python_object *)) \
    X(python_object *, PyObject_Str, (python_object *)) \
    X(python_object *, PyTuple_New, (ssize_t)) \
    X(int, PyTuple_SetItem, (python_object *, ssize_t, python_object *))
// clang-format on

extern struct models_python_api {
    MODELS_PYTHON_FUNCTIONS(PYTHON_DECLARE_FUNCTION)
} models_python;

bool models_find_python(void);
/* The entry of sys.modules, borrowed, once its import has finished; until then NULL. */
python_object *models_imported(const char *name);
/* Copies a str attribute. If there is none, `buffer` is left alone and the answer is false. */
bool models_text_attribute(python_object *object, const char *path, char *buffer, size_t size);
/* A new load that lasts until `object` is collected. NULL if it cannot be recorded. */
struct known_model *models_open_for(python_object *object, const char *name);
/* Ends a span, as a failure if `result` is NULL. The exception stays as it is. */
void models_end_span(int64_t span, const python_object *result);

#endif
