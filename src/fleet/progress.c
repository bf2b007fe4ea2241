#include "fleet/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "os/os.h"

enum { INTERVAL_NS = 100000000 };

void progress_start(struct progress *progress, uint64_t total)
{
    progress->total = total;
    progress->finished = 0;
    progress->next_draw_ns = isatty(STDERR_FILENO) ? os_monotonic_ns() + INTERVAL_NS : UINT64_MAX;
}

void progress_show(struct progress *progress, uint64_t within, int64_t events)
{
    static const char BAR[] = "########################";
    uint64_t now_ns = os_monotonic_ns();
    if (now_ns < progress->next_draw_ns) {
        return;
    }
    progress->next_draw_ns = now_ns + INTERVAL_NS;
    fputs("\r", stderr);
    if (progress->total) {
        double share = fmin(1, (double)(progress->finished + within) / (double)progress->total);
        int width = (int)sizeof BAR - 1;
        fprintf(stderr, "[%-*.*s] %3.0f%%  ", width, (int)(share * width), BAR, floor(100 * share));
    }
    fprintf(stderr, "%" PRId64 " events sent\033[K", events);
    progress->is_drawn = true;
}

void progress_erase(struct progress *progress)
{
    if (atomic_exchange(&progress->is_drawn, false)) {
        fputs("\r\033[K", stderr);
    }
}
