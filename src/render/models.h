/* The observer's part of a report. */
#ifndef MEMTALLY_RENDER_MODELS_H
#define MEMTALLY_RENDER_MODELS_H

#include <jansson.h>

#include "analysis/analysis.h"
#include "render/layout.h"

/* Adds `open_spans`, `models`, `events` and `lost_events` to a process's object. */
void render_json_models(json_t *object, const struct analysis_process *process);

/* What each process was doing when it ended, or is doing. */
void render_text_open_spans(const struct layout *layout, const struct analysis *analysis);
/* The table of models, and what is notable in their events. */
void render_text_models(const struct layout *layout, const struct analysis *analysis);

#endif
