/* The parts of a report that are about the job as a whole. */
#ifndef MEMTALLY_RENDER_JOB_H
#define MEMTALLY_RENDER_JOB_H

#include <jansson.h>

#include "analysis/analysis.h"
#include "render/layout.h"

/* ---- json_job.c ---- */

/* Adds `oom` and `evidence` to an `end` object. */
void render_json_verdict(json_t *end, const struct job_verdict *verdict);
/* Adds `host` to a process's object. */
void render_json_host(json_t *object, const struct analysis_process *process);
/* Adds `job` to the report. */
void render_json_job(json_t *report, const struct analysis *analysis);

/* ---- text_job.c ---- */

void render_text_verdict(const struct layout *layout, const struct analysis *analysis);
/* The breakdown of resident memory, the processes and the timeline. */
void render_text_job(const struct layout *layout, const struct analysis *analysis);

/* ---- text_timeline.c ---- */

void render_text_timeline(const struct layout *layout, const struct analysis *analysis);

#endif
