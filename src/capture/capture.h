/* What every hook needs: this thread's state, the record, and a way to be called. */
#ifndef MEMTALLY_CAPTURE_H
#define MEMTALLY_CAPTURE_H

#include "capture/loader/objects.h"
#include "process/process.h"

#define CAPTURE_EXPORT __attribute__((visibility("default")))
#define CAPTURE_COUNT(array) (sizeof(array) / sizeof *(array))
/* Turns a pointer into a row's key that lies in no block, for data whose address is not known. */
#define CAPTURE_NO_ADDRESS (UINT64_C(1) << 63)

/* The part of a model that a thread is running; all zeros outside any. */
struct capture_scope {
    const char *name;
    /* The frames from this one outwards cannot change meanwhile, so they are hashed only once. */
    const char *outer_frame;
    /* Of those frames and the name. */
    uint64_t outer_key;
};

struct capture_thread {
    /* The thread holds the record's lock, so a hook reached from a signal handler must pass. */
    bool busy;
    struct capture_scope scope;
};

extern _Thread_local struct capture_thread capture_thread;

static inline struct record *capture_enter(struct record *(*lock)(void))
{
    if (!RECORD_LIKELY(!capture_thread.busy)) {
        return NULL;
    }
    capture_thread.busy = true;
    atomic_signal_fence(memory_order_seq_cst);
    struct record *record = lock();
    if (!record) {
        capture_thread.busy = false;
    }
    return record;
}

/* As process_lock and its kin, for hooks. NULL means: record nothing, and pass through. */
static inline struct record *capture_lock(void)
{
    return capture_enter(process_lock);
}

static inline struct record *capture_lock_if_open(void)
{
    return capture_enter(process_lock_if_open);
}

static inline void capture_unlock(struct record *record)
{
    process_unlock(record);
    atomic_signal_fence(memory_order_seq_cst);
    capture_thread.busy = false;
}

/* Zeroed memory that a forked child sees as zeros again, like its record. NULL if there is none. */
void *capture_allocate_state(size_t bytes);

/* One runtime's hooks. Each may be NULL. To add a runtime, list it in runtimes.c. */
struct runtime {
    /*
     * Sees each program and library, once it is loaded and before dlsym returns anything from it.
     * It may see one twice. It runs under the loader's lock, so it must not call dlopen or dlsym.
     */
    void (*object_loaded)(const struct object *object);
    /* Returns what dlsym(handle, name) should give instead, or NULL. See dlsym_real. */
    void *(*symbol_wanted)(void *handle, const char *name);
    /*
     * Runs under the GIL after each import, until it returns true. With `late`, it runs from
     * start(), and a runtime that is already imported may hold arrays that no hook has seen.
     */
    bool (*python_imported)(bool late);
};

/* Offers the runtimes whatever has been loaded since the last call. */
void runtimes_scan(void);
void *runtimes_symbol_wanted(void *handle, const char *name);
void runtimes_python_imported(bool late);

/* Whether the hooks are on, and whether they came on only after the program had begun. */
extern _Atomic bool capture_started;
extern bool capture_started_late;

#endif
