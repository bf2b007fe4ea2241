/* What the observer saw in each process: open spans, models and events. */
#ifndef MEMTALLY_ANALYSIS_MODELS_H
#define MEMTALLY_ANALYSIS_MODELS_H

#include "analysis/analysis.h"
#include "observer/snapshot.h"

/* Sets `process->observed`, which stays NULL for a process that had no span or model. */
void models_read(struct analysis_process *process);

/* The larger of a model's peaks in arrays and in blocks, or MEMTALLY_UNKNOWN. */
int64_t models_peak_bytes(const struct observer_counts *counts);

/* These return unescaped text, which the caller frees, or NULL if there is nothing to say. */

/* "died compiling resnet50, ...": the end of a sentence about the process. */
char *models_phrase_open_spans(const struct analysis_process *process);
/* Sentences on the process's own events. */
char *models_phrase_last_failure(const struct observer_snapshot *observed);
char *models_phrase_pressure(const struct observer_snapshot *observed);
char *models_phrase_pool(const struct observer_model *model);

#endif
