/*
 * A spin lock whose zero value is "free", so that wiping it in a forked child frees it. It is held
 * for nanoseconds, and releasing it is a plain store, which a futex-based mutex cannot offer.
 */
#ifndef MEMTALLY_RECORD_LOCK_H
#define MEMTALLY_RECORD_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

struct lock {
    _Atomic unsigned held;
};

void lock_wait(struct lock *lock);
/* Gives up, and returns false, after about a tenth of a second. */
bool lock_acquire_soon(struct lock *lock);

static inline void lock_acquire(struct lock *lock)
{
    if (atomic_exchange_explicit(&lock->held, 1, memory_order_acquire)) {
        lock_wait(lock);
    }
}

static inline void lock_release(struct lock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
}

#endif
