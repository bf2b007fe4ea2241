#ifndef MEMTALLY_RENDER_FINDINGS_H
#define MEMTALLY_RENDER_FINDINGS_H

#include <jansson.h>

#include "analysis/analysis.h"
#include "render/layout.h"

/* Workers that all have the same trouble share one paragraph. */
void render_text_findings(const struct layout *layout, const struct analysis *analysis);
json_t *render_json_findings(const struct analysis *analysis);

#endif
