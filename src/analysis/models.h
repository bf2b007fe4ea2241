/* What the observer saw in each process: open spans, models and events. */
#ifndef MEMTALLY_ANALYSIS_MODELS_H
#define MEMTALLY_ANALYSIS_MODELS_H

#include "analysis/analysis.h"
#include "observer/snapshot.h"

/* Sets `process->observed`, which stays NULL for a process that had no span or model. */
void models_read(struct analysis_process *process);

/* The larger of a model's peaks in arrays and in blocks, or MEMTALLY_UNKNOWN. */
int64_t models_peak_bytes(const struct observer_counts *counts);
/* What an execution leaves behind, or MEMTALLY_UNKNOWN. */
int64_t models_growth_bytes(const struct observer_counts *counts);
/* The most that the arenas of all of a model's loads hold; 0 if it has none. */
uint64_t models_arenas_bytes(const struct observer_counts *counts);
/* Whether a block is of the size by which the model's arena grew most. */
bool models_is_largest_chunk(const struct observer_counts *counts, uint64_t bytes);
/* Of all models. `observed` may be NULL. */
uint64_t models_executions(const struct observer_snapshot *observed);

/* These return unescaped text, which the caller frees, or NULL if there is nothing to say. */

/* "died compiling resnet50, ...": the end of a sentence about the process. */
char *models_phrase_open_spans(const struct analysis_process *process);
/* Sentences on the process's own events. */
char *models_phrase_last_failure(const struct observer_snapshot *observed);
char *models_phrase_pressure(const struct observer_snapshot *observed);
char *models_phrase_pool(const struct observer_model *model);

#endif
