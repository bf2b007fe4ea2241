#include "observer/clock.h"

enum { TRUSTED_NS = 500000, MOST_TRUSTED_TICKS = 1 << 21 };

uint64_t clock_set_right(struct observer_clock *clock)
{
    uint64_t ticks = clock_ticks();
    uint64_t ns = os_monotonic_ns();
    if (!clock->trusted_ticks && ns - clock->ns < TRUSTED_NS) {
        return ns;
    }
    double rate = (double)(ticks - clock->ticks) / (double)(ns - clock->ns + 1);
    /* Counters run at 1 MHz to 10 GHz. Any other rate comes of a sleep or a jump. */
    bool plausible = clock->ns && rate > 0.001 && rate < 10;
    *clock = (struct observer_clock){.ticks = ticks, .ns = ns};
    if (plausible) {
        uint64_t trusted = (uint64_t)(rate * (double)TRUSTED_NS);
        clock->trusted_ticks = trusted < MOST_TRUSTED_TICKS ? trusted : MOST_TRUSTED_TICKS;
        clock->scaled_ns_per_tick = (uint64_t)((1 << CLOCK_SCALE_SHIFT) / rate);
    }
    return ns;
}
