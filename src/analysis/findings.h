/* The rules behind findings. docs/findings.md states each one. */
#ifndef MEMTALLY_ANALYSIS_FINDINGS_H
#define MEMTALLY_ANALYSIS_FINDINGS_H

#include "analysis/analysis.h"
#include "text/text.h"

#define MIB (UINT64_C(1) << 20)
#define FINDINGS_LEAST_ARRAY_BYTES (8 * MIB)
#define FINDINGS_LEAST_BLOCK_BYTES (32 * MIB)

/* ---- findings.c ---- */

/* Needs the groups, the breakdowns and the verdicts. */
void findings_find(struct analysis *analysis);
void findings_free(struct analysis *analysis);

/* The caller sets its three sentences, which the analysis then owns. `place` may be NULL. */
struct analysis_finding *findings_add(struct analysis *analysis,
                                      const struct analysis_process *process,
                                      enum analysis_cause cause, uint64_t bytes,
                                      const struct analysis_place *place);
bool findings_has(const struct analysis *analysis, uint32_t pid, enum analysis_cause cause);
/* "At train.py:23, " or nothing, to start a headline with. */
char *findings_where(const struct analysis_place *place);
bool findings_same_line(const struct analysis_place *first, const struct analysis_place *second);
/* Sets the rate, and adds it to the evidence with the time left. `device` NULL means the host. */
void findings_set_rate(const struct analysis *analysis, const struct analysis_process *process,
                       struct analysis_finding *finding, const char *device,
                       uint64_t bytes_per_second);

/* As text_size, but "32 MiB" for "32.0 MiB". The text lasts to the end of the block. */
#define ROUND_SIZE(bytes) findings_size((bytes), (char[TEXT_SIZE_BYTES]){0})
const char *findings_size(uint64_t bytes, char buffer[TEXT_SIZE_BYTES]);

/* ---- findings_growth.c: also sets the groups' rates ---- */

void find_piling_buffers(struct analysis *analysis, struct analysis_process *process);

/* ---- findings_peak.c ---- */

void find_piles_at_peaks(struct analysis *analysis, const struct analysis_process *process);

/* ---- findings_arena.c ---- */

void find_filling_arenas(struct analysis *analysis, struct analysis_process *process);

/* ---- findings_resident.c ---- */

void find_unexplained_growth(struct analysis *analysis, struct analysis_process *process);
void find_copying_workers(struct analysis *analysis);

/* ---- findings_runtime.c ---- */

bool findings_is_single_operator(const char *name);
void find_pool_trouble(struct analysis *analysis, const struct analysis_process *process);
void find_repeated_compiles(struct analysis *analysis, const struct analysis_process *process);

#define FINDINGS_FRAGMENTATION_FIX                                                                 \
    "Use fewer distinct sizes, and make long-lived arrays before short-lived ones."

/* ---- findings_gpu.c ---- */

struct gpu_failure;
void find_gpu_trouble(struct analysis *analysis, const struct analysis_process *process,
                      const struct gpu_failure *failure);

/* ---- findings_fit.c: the explanation of last resort ---- */

void find_lack_of_room(struct analysis *analysis, const struct analysis_process *process);

#endif
