/*
 * A spin lock whose zero value is "free", so that wiping it in a forked child frees it.
 *
 * An atomic exchange would be a quarter of the cost of tracking a tensor, and most programs
 * allocate from one thread. So a thread that takes the lock many times in a row is favoured: it
 * then enters with plain stores. Another thread ends that with a fence on all threads, after which
 * either it sees the favourite inside, or the favourite sees that it is favoured no more.
 */
#ifndef MEMTALLY_RECORD_LOCK_H
#define MEMTALLY_RECORD_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "os/os.h"

enum { LOCK_SEATS = 16 };

/* One thread's for good, since a thread may write to its seat long after it has lost favour. */
struct lock_seat {
    const void *thread;
    _Atomic unsigned inside;
};

struct lock {
    struct lock_seat *_Atomic favourite;
    /* The word that the holder clears to leave: `held`, or its seat's `inside`. */
    _Atomic unsigned *exit;
    _Atomic unsigned held;
    /* `held` guards the rest. */
    unsigned streak;
    unsigned favours_ended;
    const void *last_thread;
    struct lock_seat seats[LOCK_SEATS];
};

/* Lets locks favour a thread. It is quickest while the process has only one. */
void lock_allow_favourites(void);
__attribute__((cold)) void lock_acquire_plainly(struct lock *lock);
/* Gives up, and returns false, after about a tenth of a second. */
bool lock_acquire_soon(struct lock *lock);

static inline void lock_acquire(struct lock *lock)
{
    struct lock_seat *seat = atomic_load_explicit(&lock->favourite, memory_order_acquire);
    if (__builtin_expect(seat && seat->thread == os_thread(), 1)) {
        atomic_store_explicit(&seat->inside, 1, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        if (__builtin_expect(atomic_load_explicit(&lock->favourite, memory_order_acquire) == seat,
                             1)) {
            lock->exit = &seat->inside;
            return;
        }
        atomic_store_explicit(&seat->inside, 0, memory_order_release);
    }
    lock_acquire_plainly(lock);
}

static inline void lock_release(struct lock *lock)
{
    atomic_store_explicit(lock->exit, 0, memory_order_release);
}

#endif
