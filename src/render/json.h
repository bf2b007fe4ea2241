/* The report as JSON. docs/reports.md lists its fields. */
#ifndef MEMTALLY_RENDER_JSON_H
#define MEMTALLY_RENDER_JSON_H

#include <jansson.h>
#include <stdio.h>

#include "analysis/analysis.h"

void render_json(FILE *out, const struct analysis *analysis);

/* The whole report but for `groups`. */
json_t *render_json_summary(const struct analysis *analysis);
json_t *render_json_group(const struct analysis_group *group);

/* NULL gives null. Text that is not UTF-8 is escaped as it is for a terminal. */
json_t *render_json_text(const char *text);
/* FORMAT_UNKNOWN gives null. */
json_t *render_json_figure(uint64_t figure);

#endif
