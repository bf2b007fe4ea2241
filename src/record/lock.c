#include "record/lock.h"

#include <errno.h>
#include <limits.h>

/* A fence costs microseconds, so each one doubles the streak that earns favour, up to a million. */
enum { FIRST_STREAK = 1024, MAX_DOUBLINGS = 10, SHORT_WAIT_ATTEMPTS = 1000 };

static _Atomic bool favourites_allowed;

void lock_allow_favourites(void)
{
    favourites_allowed = os_prepare_thread_fence();
}

static __attribute__((noinline)) bool wait_until_clear(_Atomic unsigned *word, unsigned *attempt,
                                                       unsigned attempts)
{
    int saved_errno = errno;
    while (atomic_load_explicit(word, memory_order_acquire) && *attempt < attempts) {
        os_back_off((*attempt)++);
    }
    errno = saved_errno;
    return *attempt < attempts;
}

static __attribute__((noinline)) bool end_favour(struct lock *lock, unsigned *attempt,
                                                 unsigned attempts)
{
    struct lock_seat *seat = atomic_exchange(&lock->favourite, NULL);
    int saved_errno = errno;
    os_thread_fence();
    errno = saved_errno;
    lock->favours_ended += lock->favours_ended < MAX_DOUBLINGS;
    if (wait_until_clear(&seat->inside, attempt, attempts)) {
        return true;
    }
    lock->favourite = seat;
    return false;
}

static void count_streak(struct lock *lock)
{
    const void *thread = os_thread();
    lock->streak = lock->last_thread == thread ? lock->streak + 1 : 0;
    lock->last_thread = thread;
    if (lock->streak != (unsigned)FIRST_STREAK << lock->favours_ended || !favourites_allowed) {
        return;
    }
    for (struct lock_seat *seat = lock->seats; seat < lock->seats + LOCK_SEATS; seat++) {
        if (!seat->thread) {
            seat->thread = thread;
        }
        if (seat->thread == thread) {
            atomic_store_explicit(&lock->favourite, seat, memory_order_release);
            return;
        }
    }
}

static inline bool acquire_within(struct lock *lock, unsigned attempts)
{
    unsigned attempt = 0;
    while (atomic_exchange_explicit(&lock->held, 1, memory_order_acquire)) {
        if (!wait_until_clear(&lock->held, &attempt, attempts)) {
            return false;
        }
    }
    if (atomic_load_explicit(&lock->favourite, memory_order_relaxed) &&
        !end_favour(lock, &attempt, attempts)) {
        atomic_store_explicit(&lock->held, 0, memory_order_release);
        return false;
    }
    lock->exit = &lock->held;
    count_streak(lock);
    return true;
}

__attribute__((noinline, flatten)) void lock_acquire_plainly(struct lock *lock)
{
    while (!acquire_within(lock, UINT_MAX)) {
    }
}

bool lock_acquire_soon(struct lock *lock)
{
    return acquire_within(lock, SHORT_WAIT_ATTEMPTS);
}
