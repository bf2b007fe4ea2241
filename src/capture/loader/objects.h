/* The loaded program and libraries: finding their symbols, and redirecting their calls. */
#ifndef MEMTALLY_CAPTURE_OBJECTS_H
#define MEMTALLY_CAPTURE_OBJECTS_H

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct object {
    /* Empty for the program itself. */
    const char *path;
    uintptr_t bias;
    const ElfW(Phdr) * segments;
    size_t segment_count;
    const ElfW(Dyn) * dynamic;
    const ElfW(Sym) * symbols;
    const char *strings;
};

/* Visits the objects that have been loaded since the last call, except this library. */
void objects_each_new(void (*visit)(const struct object *object));
/* The first definition of `name` in load order, outside this library, or NULL. */
void *objects_symbol(const char *name);
/* The same, among the objects that were loaded after this library. */
void *objects_symbol_after_us(const char *name);
/* What is found stays good only while the object stays loaded. */
bool objects_find(const void *address, struct object *found);
/* Whether this library takes precedence over libc, which dlopen cannot arrange. */
bool objects_preloaded(void);

/* Whether the file's name, without its folder, starts with `prefix`. */
bool object_is(const struct object *object, const char *prefix);
/* Whether it links directly to a library whose name starts with `prefix`. */
bool object_needs(const struct object *object, const char *prefix);
bool object_contains(const struct object *object, const void *address);
void *object_symbol(const struct object *object, const char *name);
/* NULL if it has none. */
const void *object_build_id(const struct object *object, size_t *length);
/* The value of an entry of the dynamic section, or 0; and the same for one that is an address. */
size_t object_number(const struct object *object, int64_t tag);
const void *object_table(const struct object *object, int64_t tag);

/*
 * A function to redirect. Unless it is set beforehand, `*real` is the function that was being
 * called. With no replacement, calls go straight to that, past any function of the same name in
 * this library.
 */
struct hook {
    const char *symbol;
    void *replacement;
    void **real;
};

#define HOOK(symbol, replacement, real) {symbol, (void *)(replacement), (void **)&(real)}

/* Redirects the calls that `object` makes to at most 64 hooks. Bit n is set if it calls hook n. */
uint64_t object_patch(const struct object *object, const struct hook *hooks, size_t count);
/* Stores a pointer in memory that may be read-only, such as a table of functions. */
bool objects_overwrite(void **place, void *value);

/* The C library's dlsym. With RTLD_NEXT, it searches after this library. */
void *dlsym_real(void *handle, const char *name);
/* Stands in for dlsym: the name under which a hook table can refer to ours. */
void *dlsym_hook(void *handle, const char *name);

#endif
