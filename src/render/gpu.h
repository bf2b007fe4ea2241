/* The GPUs' part of a report. */
#ifndef MEMTALLY_RENDER_GPU_H
#define MEMTALLY_RENDER_GPU_H

#include <jansson.h>

#include "analysis/gpu.h"
#include "render/layout.h"

/* Adds `gpus` to a process's object. */
void render_json_gpus(json_t *object, const struct analysis_process *process);

/* Why the process's last allocation on a GPU failed, if one did. */
void render_text_gpu_failure(const struct layout *layout, const struct analysis_process *process);
/* The breakdown of each GPU. */
void render_text_gpus(const struct layout *layout, const struct analysis *analysis);

#endif
