/* Keeps each thread's scope set to the path of the module that it is running. All under the GIL. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/torch/torch.h"

enum { FIRST_SHIFT = 64 - 8, MAX_DEPTH = 64 };

/* Reused but never freed, since threads read the scope without the GIL. */
struct module {
    struct capture_scope scope;
    /* A dead module's address may be given to another; the weak reference tells them apart. */
    const python_object *object;
    python_object *weak_reference;
    struct module *next;
    uint64_t last_walk;
    /* No known module contains it, so it goes by the name of its class. */
    bool is_root;
    bool was_called;
};

static struct module **buckets;
static unsigned shift = FIRST_SHIFT;
static size_t module_count;
static struct module *free_modules;
static uint64_t walks;
static python_vectorcall *real_call;

static size_t bucket_of(const python_object *object, unsigned bucket_shift)
{
    return (uintptr_t)object * RECORD_HASH_MULTIPLIER >> bucket_shift;
}

static bool is_alive(const struct module *module)
{
    return python_referent(module->weak_reference) == module->object;
}

static inline struct module *find(const python_object *object)
{
    struct module *module = buckets[bucket_of(object, shift)];
    while (module && module->object != object) {
        module = module->next;
    }
    return module && is_alive(module) ? module : NULL;
}

static void push(struct module **list, struct module *module)
{
    module->next = *list;
    *list = module;
}

/* Drops the dead, and doubles the table if that leaves it crowded. */
static void make_room(void)
{
    size_t bucket_count = (size_t)1 << (64 - shift);
    struct module *living = NULL;
    for (size_t at = 0; at < bucket_count; at++) {
        for (struct module *module; (module = buckets[at]);) {
            buckets[at] = module->next;
            if (is_alive(module)) {
                push(&living, module);
            } else {
                python.Py_DecRef(module->weak_reference);
                push(&free_modules, module);
                module_count--;
            }
        }
    }
    struct module **larger =
        module_count > bucket_count / 4 ? calloc(2 * bucket_count, sizeof *larger) : NULL;
    if (larger) {
        free(buckets);
        buckets = larger;
        shift--;
    }
    for (struct module *module; (module = living);) {
        living = module->next;
        push(&buckets[bucket_of(module->object, shift)], module);
    }
}

static struct module *add(python_object *object)
{
    /* First, since it may collect garbage, and so run any code. */
    python_object *weak_reference = python.PyWeakref_NewRef(object, NULL);
    if (module_count >= (size_t)1 << (63 - shift)) {
        make_room();
    }
    struct module *module = free_modules;
    if (!weak_reference || (!module && !(module = calloc(1, sizeof *module)))) {
        python.Py_DecRef(weak_reference);
        return NULL;
    }
    free_modules = module->next;
    *module = (struct module){.object = object, .weak_reference = weak_reference};
    push(&buckets[bucket_of(object, shift)], module);
    module_count++;
    return module;
}

static void set_name(struct module *module, const char *prefix, const char *name)
{
    char path[sizeof module->scope.name];
    int length = snprintf(path, sizeof path, "%s%s%s", prefix, *prefix ? "." : "", name);
    uint64_t key = (uint64_t)length;
    for (const char *letter = path; *letter; letter++) {
        key = record_hash(key, (unsigned char)*letter);
    }
    memcpy(module->scope.name, path, strlen(path) + 1);
    module->scope.key = key;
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
        set_name(child, "", parent->is_root ? python_type_name(object) : parent->scope.name);
    } else if (renames) {
        child->is_root = false;
        set_name(child, parent->is_root ? "" : parent->scope.name, name);
    }
    name_children(child, renames, depth + 1);
}

static void name_children(struct module *parent, bool renames, unsigned depth)
{
    parent->last_walk = walks;
    python_object *fields = python.PyObject_GenericGetDict((python_object *)parent->object, NULL);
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
static __attribute__((noinline)) struct module *meet(python_object *object, struct module *caller)
{
    if (caller && caller->weak_reference && is_alive(caller)) {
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

static _Thread_local struct module *running;

static python_object *call_module(python_object *callable, python_object *const *arguments,
                                  size_t count_and_flag, python_object *keyword_names)
{
    struct module *caller = running;
    const struct capture_scope *outer_scope = capture_thread.scope;
    if (python_argument_count(count_and_flag)) {
        struct module *module = find(arguments[0]);
        if (module || (module = meet(arguments[0], caller))) {
            module->was_called = true;
            running = module;
            capture_thread.scope = &module->scope;
        }
    }
    python_object *result = real_call(callable, arguments, count_and_flag, keyword_names);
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
