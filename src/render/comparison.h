/* A comparison of two runs, with its first `shown` changes. */
#ifndef MEMTALLY_RENDER_COMPARISON_H
#define MEMTALLY_RENDER_COMPARISON_H

#include <stdio.h>

#include "analysis/comparison.h"

void render_comparison_text(FILE *out, const struct comparison *comparison, size_t shown);
void render_comparison_json(FILE *out, const struct comparison *comparison, size_t shown);

#endif
