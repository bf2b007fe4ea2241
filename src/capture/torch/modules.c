/* Keeps each thread's scope set to the path of the module that it is running. All under the GIL. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/torch/roles.h"
#include "capture/torch/spans.h"
#include "capture/torch/torch.h"

enum { FIRST_SHIFT = 64 - 8, MAX_DEPTH = 64, CACHE_LINE_BYTES = 64 };

/* Reused but never freed, since threads read the name without the GIL. */
struct module {
    /* What each call needs comes first, in one cache line. NULL once the module has gone. */
    _Alignas(CACHE_LINE_BYTES) python_object *object;
    struct module *next;
    /* The module that was called next, last time. Any module will do, even one that has gone. */
    struct module *follower;
    uint64_t name_key;
    /* No known module contains it, so it goes by the name of its class. */
    bool is_root;
    bool was_called;
    uint64_t last_walk;
    python_object *weak_reference;
    char name[200];
};

static struct module **buckets;
static unsigned shift = FIRST_SHIFT;
static size_t module_count;
static struct module *free_modules;
static uint64_t walks;
RECORD_HOT_DATA static python_vectorcall *real_call;
/* The module that any thread called last. */
static struct module nobody = {.follower = &nobody};
RECORD_HOT_DATA static struct module *latest = &nobody;

static struct module **bucket_of(const python_object *object)
{
    return &buckets[(uintptr_t)object * HASH_MULTIPLIER >> shift];
}

static inline struct module *find(const python_object *object)
{
    struct module *module = *bucket_of(object);
    while (module && module->object != object) {
        module = module->next;
    }
    return module;
}

static void push(struct module **list, struct module *module)
{
    module->next = *list;
    *list = module;
}

static void grow_table(void)
{
    size_t old_count = (size_t)1 << (64 - shift);
    struct module **old = buckets;
    struct module **larger = calloc(2 * old_count, sizeof *larger);
    if (!larger) {
        return;
    }
    buckets = larger;
    shift--;
    for (size_t at = 0; at < old_count; at++) {
        for (struct module *module; (module = old[at]);) {
            old[at] = module->next;
            push(bucket_of(module->object), module);
        }
    }
    free(old);
}

/* A weak reference calls this when its module dies, before the address can be reused. */
static python_object *forget(python_object *address, python_object *weak_reference)
{
    struct module *module = find(python.PyLong_AsVoidPtr(address));
    if (module && module->weak_reference == weak_reference) {
        struct module **link = bucket_of(module->object);
        while (*link != module) {
            link = &(*link)->next;
        }
        *link = module->next;
        module->object = NULL;
        push(&free_modules, module);
        module_count--;
        python.Py_DecRef(weak_reference);
    }
    return python.Py_BuildValue("");
}

static python_object *watch_for_death(python_object *object)
{
    static struct python_method method = {"memtally_forget", forget, PYTHON_METHOD_ONE_ARGUMENT};
    python_object *address = python.Py_BuildValue("n", object);
    python_object *callback = address ? python.PyCFunction_NewEx(&method, address, NULL) : NULL;
    python_object *weak_reference = callback ? python.PyWeakref_NewRef(object, callback) : NULL;
    python.Py_DecRef(callback);
    python.Py_DecRef(address);
    return weak_reference;
}

static struct module *add(python_object *object)
{
    /* First, since it may collect garbage, and so run any code on any thread. */
    python_object *weak_reference = watch_for_death(object);
    struct module *module = find(object);
    if (!module && weak_reference && !free_modules &&
        (module = aligned_alloc(CACHE_LINE_BYTES, sizeof *module))) {
        push(&free_modules, module);
    } else if (module || !weak_reference || !free_modules) {
        python.Py_DecRef(weak_reference);
        return module;
    }
    module = free_modules;
    free_modules = module->next;
    *module =
        (struct module){.object = object, .follower = module, .weak_reference = weak_reference};
    push(bucket_of(object), module);
    if (++module_count > (size_t)1 << (63 - shift)) {
        grow_table();
    }
    return module;
}

static void set_name(struct module *module, const char *prefix, const char *name)
{
    char path[sizeof module->name];
    uint64_t key =
        (uint64_t)snprintf(path, sizeof path, "%s%s%s", prefix, *prefix ? "." : "", name);
    for (const char *letter = path; *letter; letter++) {
        key = hash_word(key, (unsigned char)*letter);
    }
    memcpy(module->name, path, strlen(path) + 1);
    module->name_key = key;
}

static void name_children(struct module *parent, bool renames, unsigned depth);

static void name_child(const struct module *parent, const char *name, python_object *object,
                       bool renames, unsigned depth)
{
    struct module *child = find(object);
    if (child && child->last_walk == walks) {
        return;
    }
    /* One that has run keeps its name, unless it was only ever seen outside its parent. */
    renames = renames || !child || child->is_root;
    if ((!renames && child->was_called) || (!child && !(child = add(object)))) {
        return;
    }
    /* torch.compile's wrapper is no part of the model. */
    if (renames && strcmp(name, "_orig_mod") == 0) {
        child->is_root = parent->is_root;
        set_name(child, "", parent->is_root ? python_type_name(object) : parent->name);
    } else if (renames) {
        child->is_root = false;
        set_name(child, parent->is_root ? "" : parent->name, name);
    }
    name_children(child, renames, depth + 1);
}

static void name_children(struct module *parent, bool renames, unsigned depth)
{
    parent->last_walk = walks;
    python_object *fields = python.PyObject_GenericGetDict(parent->object, NULL);
    torch_name_parameters(fields, parent->is_root ? "" : parent->name);
    python_object *children = fields ? python.PyDict_GetItemString(fields, "_modules") : NULL;
    python.Py_IncRef(children);
    python_object *key;
    python_object *child;
    for (ssize_t at = 0;
         children && depth < MAX_DEPTH && python.PyDict_Next(children, &at, &key, &child);) {
        const char *name = python.PyUnicode_AsUTF8(key);
        if (name && child != python._Py_NoneStruct) {
            python.Py_IncRef(key);
            python.Py_IncRef(child);
            name_child(parent, name, child, renames, depth);
            python.Py_DecRef(child);
            python.Py_DecRef(key);
        }
        python.PyErr_Clear();
    }
    python.Py_DecRef(children);
    python.Py_DecRef(fields);
}

/* A module that is new to us was either added to its caller since we looked, or is a root. */
static struct module *meet(python_object *object, struct module *caller)
{
    if (caller && caller->object) {
        walks++;
        name_children(caller, false, 0);
    }
    struct module *module = find(object);
    if (!module && (module = add(object))) {
        module->is_root = true;
        set_name(module, "", python_type_name(object));
        walks++;
        name_children(module, false, 0);
    }
    python.PyErr_Clear();
    return module;
}

static __attribute__((noinline)) struct module *find_next(python_object *object,
                                                          struct module *caller)
{
    struct module *module = find(object);
    if (module || (module = meet(object, caller))) {
        latest->follower = module;
    }
    return module;
}

static _Thread_local struct module *running;

RECORD_HOT static python_object *call_module(python_object *callable,
                                             python_object *const *arguments, size_t count_and_flag,
                                             python_object *keyword_names)
{
    struct module *caller = running;
    struct capture_scope outer_scope = capture_thread.scope;
    if (python_argument_count(count_and_flag)) {
        struct module *module = latest->follower;
        if (RECORD_LIKELY(module->object == arguments[0]) ||
            (module = find_next(arguments[0], caller))) {
            /* The model's weights push these out of the cache on every pass. */
            __builtin_prefetch(module->follower);
            latest = module;
            module->was_called = true;
            running = module;
            python_enter_scope(module->name, module->name_key);
        }
    }
    python_object *result =
        !caller && running ? torch_call_as_model(arguments[0], running->name, real_call, callable,
                                                 arguments, count_and_flag, keyword_names)
                           : real_call(callable, arguments, count_and_flag, keyword_names);
    running = caller;
    capture_thread.scope = outer_scope;
    return result;
}

bool torch_watch_modules(python_object *module_class)
{
    buckets = calloc((size_t)1 << (64 - shift), sizeof *buckets);
    python_object *call = python_attribute(module_class, "_wrapped_call_impl");
    bool watching = buckets && python_wrap(call, call_module, &real_call);
    python.Py_DecRef(call);
    return watching;
}
