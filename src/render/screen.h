/* What `top` shows, as lines of text that are safe for a terminal. */
#ifndef MEMTALLY_RENDER_SCREEN_H
#define MEMTALLY_RENDER_SCREEN_H

#include "analysis/analysis.h"
#include "render/layout.h"

struct screen_line {
    char *text;
    enum layout_tone tone;
};

/* Set `width`, and add blocks. Lines that cannot be made to fit are left longer. */
struct screen {
    size_t width;
    struct screen_line *lines;
    size_t count;
};

/* While a run goes on, a process that has ended holds nothing any more. */
bool screen_is_past(const struct analysis *analysis, const struct analysis_process *process);

/* The run as a whole, in about `rows` lines at most. Only `listing` needs its groups. */
void screen_add_summary(struct screen *screen, const struct analysis *summary,
                        const struct analysis *listing, size_t rows);
/* A line of headings, and one for each group. */
void screen_add_groups(struct screen *screen, const struct analysis *listing,
                       const struct analysis_group *const *groups, size_t count);
void screen_add_stack(struct screen *screen, const struct analysis_group *group);
void screen_free(struct screen *screen);

#endif
