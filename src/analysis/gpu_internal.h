/* The steps of a GPU's analysis. */
#ifndef MEMTALLY_ANALYSIS_GPU_INTERNAL_H
#define MEMTALLY_ANALYSIS_GPU_INTERNAL_H

#include <string.h>

#include "analysis/gpu.h"

static inline bool gpu_is_cuda(const char *device)
{
    return strncmp(device, "cuda:", strlen("cuda:")) == 0;
}

/* What the allocator gave a buffer beyond its `bytes`. */
static inline uint64_t gpu_padding_of(const struct reader_buffer *buffer)
{
    return buffer->flags & FORMAT_SLOT_PADDED_BEYOND ? buffer->padding : 0;
}

/* ---- gpu_segments.c ---- */

/* The largest free stretch of the pool's segments. With a `failure`, also finds its pins. */
uint64_t segments_survey(struct analysis_process *process, const struct reader_list *list,
                         const struct gpu_ledgers *ledgers, struct gpu_failure *failure);
/* Takes from each POOL and DRIVER buffer the arrays that lie in it, and drops those left empty. */
void segments_separate(struct analysis_process *process);

/* ---- gpu_cause.c ---- */

/* Sets the cause and its explanation. `pool_limit_bytes` may be unknown. */
void gpu_explain(struct gpu_failure *failure, bool is_in_pool, uint64_t pool_limit_bytes);

#endif
