/* Other tools' formats. Analyse with a `top` of 0 and without `fold_indices` for them. */
#ifndef MEMTALLY_RENDER_EXPORT_H
#define MEMTALLY_RENDER_EXPORT_H

#include <stdio.h>

#include "analysis/analysis.h"

void render_pprof(FILE *out, const struct analysis *analysis);
void render_perfetto(FILE *out, const struct analysis *analysis);
void render_torch_snapshot(FILE *out, const struct analysis *analysis);
void render_prometheus(FILE *out, const struct analysis *analysis);

#endif
