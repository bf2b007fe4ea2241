/* The report as text, for people. Analyse with `fold_indices` for it. */
#ifndef MEMTALLY_RENDER_TEXT_H
#define MEMTALLY_RENDER_TEXT_H

#include "analysis/analysis.h"
#include "render/layout.h"

enum { RENDER_TEXT_TOP = 12 };

void render_text(FILE *out, const struct analysis *analysis);
/* Two or three lines, for a run that went well. */
void render_text_brief(FILE *out, const struct analysis *analysis);

/* "train.py was killed (SIGKILL) after 2.7 s.", unescaped. The caller frees it. */
char *render_headline(const struct analysis *analysis);
/* "Alive at the end". */
const char *render_moment_heading(const struct analysis *analysis);

/* ---- text_groups.c ---- */

/* The table of the groups shown, and the source of their lines. */
void render_text_groups(const struct layout *layout, const struct analysis *analysis);
/* One cell, with a group's type or else its kind. */
void render_what_cell(struct layout_table *table, const struct analysis_group *group);
/* Three cells: that, its role and its name. */
void render_group_cells(struct layout_table *table, const struct analysis_group *group);

#endif
