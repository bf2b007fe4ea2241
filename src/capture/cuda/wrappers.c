/*
 * Hands out hooks in place of the driver's functions, however a program looks for them: by linking,
 * by dlsym or by cuGetProcAddress.
 *
 * One name can lead to several functions: one for each kind of default stream, and those of other
 * interposers. So each hook has several wrappers, and each of those is bound to one function.
 */
#include <string.h>

#include "capture/cuda/cuda.h"

enum { WRAPPERS = 4 };

#define STREAM_SUFFIX "_ptsz"

#define DEFINE_WRAPPER(job, parameters, arguments, number)                                         \
    static int job##_##number parameters                                                           \
    {                                                                                              \
        cuda_##job##_function *real = (cuda_##job##_function *)job##_reals[number];                \
        if (cuda_thread.in_hook) {                                                                 \
            return real arguments;                                                                 \
        }                                                                                          \
        cuda_thread.in_hook = true;                                                                \
        int result = cuda_call_##job(real, CUDA_UNPACK arguments);                                 \
        cuda_thread.in_hook = false;                                                               \
        return result;                                                                             \
    }

#define DEFINE_WRAPPERS(job, parameters, arguments, ...)                                           \
    static void *_Atomic job##_reals[WRAPPERS];                                                    \
    DEFINE_WRAPPER(job, parameters, arguments, 0)                                                  \
    DEFINE_WRAPPER(job, parameters, arguments, 1)                                                  \
    DEFINE_WRAPPER(job, parameters, arguments, 2)                                                  \
    DEFINE_WRAPPER(job, parameters, arguments, 3)

CUDA_HOOKS(DEFINE_WRAPPERS)

#define DESCRIBE(job, parameters, arguments, exported, name, version)                              \
    {{#exported, #exported STREAM_SUFFIX},                                                         \
     #name,                                                                                        \
     version,                                                                                      \
     job##_reals,                                                                                  \
     {(void *)job##_0, (void *)job##_1, (void *)job##_2, (void *)job##_3}},

/* The versions of one name are in rising order. */
static const struct entry_point {
    const char *exported[2];
    const char *name;
    int first_version;
    void *_Atomic *reals;
    void *wrappers[WRAPPERS];
} entry_points[] = {CUDA_HOOKS(DESCRIBE)};

enum { ENTRY_POINTS = CAPTURE_COUNT(entry_points) };

static void *wrap(const struct entry_point *entry, void *real)
{
    if (!real || !cuda_allocations_are_ready()) {
        return real;
    }
    for (size_t at = 0; at < WRAPPERS; at++) {
        void *bound = NULL;
        if (real == entry->wrappers[at] ||
            atomic_compare_exchange_strong(&entry->reals[at], &bound, real) || bound == real) {
            return entry->wrappers[at];
        }
    }
    process_note_gap("Too many libraries stand in for the CUDA driver, so its allocations may be "
                     "miscounted.");
    return real;
}

static const struct entry_point *entry_named(const char *name, int version)
{
    const struct entry_point *found = NULL;
    for (size_t at = 0; at < ENTRY_POINTS; at++) {
        const struct entry_point *entry = &entry_points[at];
        found = version >= entry->first_version && strcmp(name, entry->name) == 0 ? entry : found;
    }
    return found;
}

/* `known` is what the newest checked version has under the name. Another might take anything. */
static void wrap_found(const char *name, int version, void **found, const void *known)
{
    const struct entry_point *entry = entry_named(name, version);
    if (entry && *found == known) {
        *found = wrap(entry, *found);
    } else if (entry) {
        process_note_gap("This CUDA driver has allocation functions that are newer than memtally, "
                         "so its allocations may be miscounted.");
    }
}

static bool is_unchecked(const char *name, int version)
{
    return version > CUDA_CHECKED_VERSION && entry_named(name, version);
}

int cuda_call_find(cuda_find_function *real, const char *name, void **found, int version,
                   uint64_t flags)
{
    int result = real(name, found, version, flags);
    if (result == CUDA_OK && *found) {
        void *known = *found;
        if (is_unchecked(name, version)) {
            real(name, &known, CUDA_CHECKED_VERSION, flags);
        }
        wrap_found(name, version, found, known);
    }
    return result;
}

int cuda_call_find_with_status(cuda_find_with_status_function *real, const char *name, void **found,
                               int version, uint64_t flags, int *status)
{
    int result = real(name, found, version, flags, status);
    if (result == CUDA_OK && *found) {
        void *known = *found;
        if (is_unchecked(name, version)) {
            real(name, &known, CUDA_CHECKED_VERSION, flags, NULL);
        }
        wrap_found(name, version, found, known);
    }
    return result;
}

static void *wrap_symbol(void *handle, const char *name)
{
    for (size_t at = 0; name[0] == 'c' && name[1] == 'u' && at < ENTRY_POINTS; at++) {
        const struct entry_point *entry = &entry_points[at];
        if (strcmp(name, entry->exported[0]) == 0 || strcmp(name, entry->exported[1]) == 0) {
            return wrap(entry, dlsym_real(handle, name));
        }
    }
    return NULL;
}

static void wrap_links(const struct object *object)
{
    enum { COUNT = 2 * ENTRY_POINTS };
    _Static_assert(COUNT <= 64, "one pass patches them all");
    struct hook hooks[COUNT];
    void *reals[COUNT] = {0};
    for (size_t at = 0; at < COUNT; at++) {
        hooks[at] = (struct hook){entry_points[at / 2].exported[at % 2], NULL, &reals[at]};
    }
    /* The first pass only finds what each slot leads to. */
    object_patch(object, hooks, COUNT);
    for (size_t at = 0; at < COUNT; at++) {
        hooks[at].replacement = wrap(&entry_points[at / 2], reals[at]);
    }
    object_patch(object, hooks, COUNT);
}

/* Without a preload, dlsym is hooked one library at a time. Any may carry a copy of cudart. */
static void hook_dlsym_in(const struct object *object)
{
    static void *unused = &unused;
    if (!object_is(object, "libc.so") && !object_is(object, "libdl.so") &&
        !object_is(object, "ld-linux")) {
        object_patch(object, &(struct hook)HOOK("dlsym", dlsym_hook, unused), 1);
    }
}

static void note_if_in_use(void)
{
    /* Until cuInit, every query fails. */
    cuda_word context;
    if (CUDA_ASK(current_context, &context)) {
        process_note_gap("CUDA was in use before memtally.start(), so the driver's allocations and "
                         "the pool's segments are missing. Call start() earlier, or use `memtally "
                         "run`.");
    }
}

static void look_at(const struct object *object)
{
    if (object_is(object, "libcuda.so")) {
        cuda_meet_driver(object);
        cuda_allocations_start();
        return;
    }
    if (object_needs(object, "libcuda.so")) {
        cuda_allocations_start();
        wrap_links(object);
    }
    if (capture_started_late) {
        hook_dlsym_in(object);
    }
}

static bool check_start(bool late)
{
    if (late) {
        note_if_in_use();
    }
    return true;
}

const struct runtime cuda_runtime = {
    .object_loaded = look_at, .symbol_wanted = wrap_symbol, .python_imported = check_start};
