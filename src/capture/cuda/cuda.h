/* The CUDA driver's allocations, whichever runtime makes them. */
#ifndef MEMTALLY_CAPTURE_CUDA_H
#define MEMTALLY_CAPTURE_CUDA_H

#include "capture/capture.h"
#include "capture/cuda/api.h"

enum {
    CUDA_MAX_DEVICES = 64,
    /* In place of a device's number. */
    CUDA_HOST = CUDA_MAX_DEVICES,
    CUDA_NO_DEVICE = -1,
};

struct cuda_thread {
    /* A hook is under way, so a further one is another interposer's view of the same call. */
    bool in_hook;
    /* The driver has given or mapped memory since the last cuda_claim_for_pool. */
    bool has_grown;
};

extern _Thread_local struct cuda_thread cuda_thread;

/* ---- queries.c: call these without the lock ---- */

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUDA_DECLARE_QUERY(job, parameters, name) int(*(job)) parameters;
struct cuda_queries {
    CUDA_QUERIES(CUDA_DECLARE_QUERY)
};

/* Call it under the loader's lock. */
void cuda_meet_driver(const struct object *driver);
/* Those of the driver that the program has initialised. Each is NULL if there is no such thing. */
const struct cuda_queries *cuda_queries(void);
/* Whether the driver answered. */
#define CUDA_ASK(job, ...) (cuda_queries()->job && cuda_queries()->job(__VA_ARGS__) == CUDA_OK)

/* ---- devices.c: call these without the lock ---- */

int cuda_current_device(void);
/* For ARRAY, POOL and DRIVER. Returns -1, with a gap noted, if the device cannot be counted. */
int cuda_open_ledger(int device, enum format_kind kind);
/* -1 unless it has been opened. It may be called with the lock held. */
int cuda_ledger(int device, enum format_kind kind);
/* Keeps how full a device is, by the driver's count, for a failure that is about to be marked. */
void cuda_note_room(int device);

/* ---- allocations.c: these take the lock themselves ---- */

struct cuda_request {
    int device;
    uint64_t bytes;
    /* Static text that says what kind of memory it is, or NULL for the plain kind. */
    const char *label;
    /* Whether it goes when its context does, and that context: 0 for the device's primary one. */
    bool ends_with_context;
    cuda_word context;
    int context_device;
};

/* Call it under the loader's lock. Nothing else here may be used until it has succeeded. */
void cuda_allocations_start(void);
bool cuda_allocations_are_ready(void);
void cuda_add(cuda_word address, const struct cuda_request *request);
void cuda_add_physical(cuda_word handle, const struct cuda_request *request);
void cuda_note_failure(const struct cuda_request *request);
void cuda_map(cuda_word address, uint64_t bytes, cuda_word handle);
void cuda_unmap(cuda_word address, uint64_t bytes);
void cuda_retain(cuda_word handle, cuda_word address);

/*
 * The driver may refuse to free memory, and may hand it to another thread as soon as it has not.
 * So a hook takes a ticket beforehand, and these end only what existed when that was issued.
 */
uint64_t cuda_ticket(void);
void cuda_free(uint64_t ticket, cuda_word address);
void cuda_release(uint64_t ticket, cuda_word handle);
void cuda_end_context(uint64_t ticket, cuda_word context, int device);

/* Makes pool segments of the allocations under a block that a caching allocator has handed out. */
void cuda_claim_for_pool(int device, cuda_word address, uint64_t bytes);

/* What the program has said of its pools and contexts. A value of 0 is the same as none. */
enum cuda_register { CUDA_POOLS, CUDA_CONTEXTS, CUDA_REGISTERS };
void cuda_register(enum cuda_register which, cuda_word handle, uint64_t value);
uint64_t cuda_registered(enum cuda_register which, cuda_word handle);

/* ---- calls.c and wrappers.c: each does the work of the hook of that name, around `real` ---- */

#define CUDA_UNPACK(...) __VA_ARGS__
#define CUDA_DECLARE_CALL(job, parameters, ...)                                                    \
    typedef int cuda_##job##_function parameters;                                                  \
    int cuda_call_##job(cuda_##job##_function *real, CUDA_UNPACK parameters);
CUDA_HOOKS(CUDA_DECLARE_CALL)

/* An address in a library that tries again when the driver refuses, and reports its own failures.
 */
extern const void *_Atomic cuda_retrying_library;

/* ---- remaining.c ---- */

/* Makes the supervisor's readings of this process's GPUs a limit for remaining memory. */
void cuda_offer_limit(void);

#endif
