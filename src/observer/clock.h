/*
 * Monotonic time for the price of reading the processor's counter, which is half that of
 * clock_gettime. It is set right against the system's clock at least every half millisecond, so a
 * counter that jumps or changes its rate does no lasting harm.
 */
#ifndef MEMTALLY_OBSERVER_CLOCK_H
#define MEMTALLY_OBSERVER_CLOCK_H

#include "os/os.h"

enum { CLOCK_SCALE_SHIFT = 20 };

/* All zeros is a clock that asks the system until it has learnt the counter's rate. */
struct observer_clock {
    uint64_t ticks;
    uint64_t ns;
    uint64_t trusted_ticks;
    uint64_t scaled_ns_per_tick;
};

static inline uint64_t clock_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return 0;
#endif
}

uint64_t clock_set_right(struct observer_clock *clock);

static inline uint64_t clock_now(struct observer_clock *clock)
{
    uint64_t ticks = clock_ticks() - clock->ticks;
    return ticks < clock->trusted_ticks
               ? clock->ns + (ticks * clock->scaled_ns_per_tick >> CLOCK_SCALE_SHIFT)
               : clock_set_right(clock);
}

#endif
