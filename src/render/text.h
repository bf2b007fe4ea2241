/* The report as text, for people. Analyse with `fold_indices` for it. */
#ifndef MEMTALLY_RENDER_TEXT_H
#define MEMTALLY_RENDER_TEXT_H

#include "analysis/analysis.h"
#include "render/layout.h"

enum { RENDER_TEXT_TOP = 12 };

void render_text(FILE *out, const struct analysis *analysis);
/* Two or three lines, for a run that went well. */
void render_text_brief(FILE *out, const struct analysis *analysis);

/* The device, in any process, whose arrays peaked highest, or NULL. */
const struct analysis_device *render_highest_device(const struct analysis *analysis);

/* ---- text_groups.c ---- */

/* The table of the groups shown, and the source of their lines. */
void render_text_groups(const struct layout *layout, const struct analysis *analysis);

#endif
