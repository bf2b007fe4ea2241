#include "record/lock.h"

#include <errno.h>
#include <limits.h>

#include "os/os.h"

static bool acquire_within(struct lock *lock, unsigned attempts)
{
    int saved_errno = errno;
    bool acquired = false;
    for (unsigned attempt = 0; !acquired && attempt < attempts; attempt++) {
        os_back_off(attempt);
        acquired = !atomic_load_explicit(&lock->held, memory_order_relaxed) &&
                   !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
    }
    errno = saved_errno;
    return acquired;
}

void lock_wait(struct lock *lock)
{
    while (!acquire_within(lock, UINT_MAX)) {
    }
}

bool lock_acquire_soon(struct lock *lock)
{
    return acquire_within(lock, 1000);
}
