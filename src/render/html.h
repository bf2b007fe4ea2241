/* The report as a page. Analyse with `fold_indices` and a `top` of HTML_GROUPS for it. */
#ifndef MEMTALLY_RENDER_HTML_H
#define MEMTALLY_RENDER_HTML_H

#include <stdio.h>

#include "analysis/analysis.h"

enum { HTML_GROUPS = 1000 };

/* It copies what it needs, so that only one analysis need be in memory at a time. */
struct html_report;

/* Takes the findings, the timeline and the first moment from `analysis`. */
struct html_report *html_begin(const struct analysis *analysis);
/* The same run at another moment. There is room for one of each. */
void html_add_moment(struct html_report *report, const struct analysis *analysis);
/* Writes the page, and frees the report. */
void html_finish(FILE *out, struct html_report *report);

#endif
