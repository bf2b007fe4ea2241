/*
 * jemalloc, tcmalloc and mimalloc have their own operator new and sized frees, which bypass malloc.
 * Exporting those names would also override every library that has its own, so the calls are
 * redirected instead, and only in a process that uses such an allocator.
 */
#include "capture/heap/heap.h"

static struct object allocator;

void heap_find_allocator(void)
{
    struct object object;
    if (objects_find(objects_symbol_after_us("malloc"), &object) &&
        !object_is(&object, "libc.so") &&
        objects_symbol("malloc") == object_symbol(&object, "malloc")) {
        allocator = object;
    }
}

bool heap_is_allocator(const void *code)
{
    return object_contains(&allocator, code);
}

/* Every variant takes the size or the block first, and then at most two more words. */
// clang-format off
#define ALLOCATING(X) \
    X(_Znwm) X(_ZnwmRKSt9nothrow_t) X(_ZnwmSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t) \
    X(_Znam) X(_ZnamRKSt9nothrow_t) X(_ZnamSt11align_val_t) X(_ZnamSt11align_val_tRKSt9nothrow_t)
#define FREEING(X) \
    X(_ZdlPv) X(_ZdlPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t) \
    X(_ZdlPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t) \
    X(_ZdaPv) X(_ZdaPvm) X(_ZdaPvRKSt9nothrow_t) X(_ZdaPvSt11align_val_t) \
    X(_ZdaPvmSt11align_val_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t) \
    X(free_sized) X(free_aligned_sized) X(dallocx) X(sdallocx) X(tc_free) X(mi_free)
// clang-format on

#define DEFINE_ALLOCATING(name)                                                                    \
    static void *(*real##name)(size_t, uintptr_t, uintptr_t);                                      \
    static void *hook##name(size_t bytes, uintptr_t second, uintptr_t third)                       \
    {                                                                                              \
        if (bytes < heap_threshold) {                                                              \
            return real##name(bytes, second, third);                                               \
        }                                                                                          \
        return heap_track(real##name(bytes, second, third), bytes);                                \
    }
#define DEFINE_FREEING(name)                                                                       \
    static void (*real##name)(void *, uintptr_t, uintptr_t);                                       \
    static void hook##name(void *block, uintptr_t second, uintptr_t third)                         \
    {                                                                                              \
        if (heap_may_be_tracked(block)) {                                                          \
            heap_untrack(block);                                                                   \
        }                                                                                          \
        real##name(block, second, third);                                                          \
    }
#define LIST(name) HOOK(#name, hook##name, real##name),

ALLOCATING(DEFINE_ALLOCATING)
FREEING(DEFINE_FREEING)
static const struct hook hooks[] = {ALLOCATING(LIST) FREEING(LIST)};

static void redirect_calls(const struct object *object)
{
    if (!allocator.symbols || object->bias == allocator.bias) {
        return;
    }
    static struct hook provided[CAPTURE_COUNT(hooks)];
    static size_t count;
    static bool chosen;
    for (size_t at = 0; !chosen && at < CAPTURE_COUNT(hooks); at++) {
        if (heap_is_allocator(objects_symbol(hooks[at].symbol))) {
            provided[count++] = hooks[at];
        }
    }
    chosen = true;
    object_patch(object, provided, count);
}

const struct runtime allocator_runtime = {.object_loaded = redirect_calls};
