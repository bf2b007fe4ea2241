/* Findings about a runtime's pools and its compiler. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/findings.h"
#include "analysis/gpu.h"
#include "analysis/models.h"
#include "analysis/phrases.h"
#include "support/memory.h"
#include "watch/parts.h"

#define LEAST_IDLE_BYTES (32 * MIB)

/* torch.compile gives up on a function at eight. */
enum { LEAST_COMPILES = 8, LEAST_OPERATOR_COMPILES = 100, SETTLED_EXECUTIONS_PER_COMPILE = 10 };

static const struct analysis_group *largest_array_group(const struct analysis *analysis,
                                                        uint32_t pid, const char *device)
{
    for (size_t at = 0; at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        if (group->process->pid == pid && group->ledger->kind == FORMAT_KIND_ARRAY &&
            strcmp(group->ledger->device, device) == 0) {
            return group;
        }
    }
    return NULL;
}

static void find_fragmentation(struct analysis *analysis, const struct analysis_process *process)
{
    const struct analysis_failure *failure = &process->failure;
    const struct format_pool *pool = &failure->pool;
    if (!failure->count || pool->reserved_bytes == FORMAT_UNKNOWN) {
        return;
    }
    uint64_t free_bytes = bytes_over(pool->reserved_bytes, pool->in_use_bytes);
    bool has_hole = pool->largest_free_bytes != FORMAT_UNKNOWN;
    if (!free_bytes || free_bytes < failure->bytes ||
        (has_hole && pool->largest_free_bytes >= failure->bytes)) {
        return;
    }
    const struct analysis_group *pin =
        process->at == ANALYSIS_AT_FAILURE
            ? largest_array_group(analysis, process->pid, failure->device)
            : NULL;
    struct analysis_finding *finding = findings_add(analysis, process, ANALYSIS_FRAGMENTATION,
                                                    free_bytes, pin ? &pin->place : NULL);
    finding->headline =
        must_format("The pool on %s is fragmented: a request for %s failed with %s free.",
                    failure->device, ROUND_SIZE(failure->bytes), ROUND_SIZE(free_bytes));
    finding->evidence =
        must_format("It held %s, of which %s was in use.", ROUND_SIZE(pool->reserved_bytes),
                    ROUND_SIZE(pool->in_use_bytes));
    if (has_hole) {
        phrase_append(&finding->evidence, " The largest hole was %s.",
                      ROUND_SIZE(pool->largest_free_bytes));
    }
    if (pin && pin->place.file) {
        char *place = phrase_place(&pin->place);
        phrase_append(&finding->evidence, " Most of what pins it is %s from %s.",
                      ROUND_SIZE(pin->bytes), place);
        free(place);
    }
    finding->fix = must_format(FINDINGS_FRAGMENTATION_FIX);
}

/* Between steps any pool is idle, so it is held against the most that the arrays ever needed. */
static void find_idle_pool(struct analysis *analysis, const struct analysis_process *process,
                           const struct analysis_device *device)
{
    uint64_t reserved = device->pool.reserved_bytes;
    uint64_t needed =
        bytes_max(device->peak_array_bytes,
                  device->pool.in_use_bytes == FORMAT_UNKNOWN ? 0 : device->pool.in_use_bytes);
    bool is_preallocated = reserved >= device->pool.limit_bytes / 10 * 9;
    if (reserved == FORMAT_UNKNOWN || is_preallocated || !needed || needed > reserved / 3 ||
        reserved - needed < LEAST_IDLE_BYTES) {
        return;
    }
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_IDLE_POOL, reserved - needed, NULL);
    finding->headline = must_format("The pool on %s is mostly idle.", device->name);
    finding->evidence = must_format("It holds %s, and arrays there never needed more than %s.",
                                    ROUND_SIZE(reserved), ROUND_SIZE(needed));
    finding->fix =
        must_format("A pool keeps freed blocks for requests of the same size. Pad inputs "
                    "to a few fixed shapes, or empty the pool when the shapes change.");
}

void find_pool_trouble(struct analysis *analysis, const struct analysis_process *process)
{
    const struct gpu_failure *failure = gpus_failure(process);
    if (failure) {
        find_gpu_trouble(analysis, process, failure);
    } else {
        find_fragmentation(analysis, process);
    }
    for (size_t at = 0; at < process->device_count; at++) {
        find_idle_pool(analysis, process, &process->devices[at]);
    }
}

/* Outside jit, JAX compiles each operation once for each shape, so any large model has many. */
bool findings_is_single_operator(const char *name)
{
    static const char operators[] =
        " add broadcast_in_dim concatenate conv_general_dilated convert_element_type copy divide "
        "dot dot_general dynamic_slice gather integer_pow iota matmul mul multiply negative relu "
        "reshape slice sqrt square squeeze sub subtract transpose true_divide ";
    char *word = must_format(" %s ", name);
    bool found = *name == '_' || strstr(operators, word);
    free(word);
    return found;
}

/* Warming up ends: the model has since gone without a compile for longer than they went on. */
static bool has_stopped_compiling(const struct observer_counts *counts, uint64_t all_executions)
{
    uint64_t last = (uint64_t)counts->last_compile_at;
    return counts->executions / SETTLED_EXECUTIONS_PER_COMPILE >= counts->compile_rounds &&
           bytes_over(all_executions, last) > bytes_over(last, (uint64_t)counts->first_compile_at);
}

void find_repeated_compiles(struct analysis *analysis, const struct analysis_process *process)
{
    const struct observer_model *worst = NULL;
    uint64_t executions = models_executions(process->observed);
    for (size_t at = 0; process->observed && at < process->observed->model_count; at++) {
        const struct observer_model *model = &process->observed->models[at];
        int64_t rounds = model->counts.compile_rounds;
        if (rounds >= (findings_is_single_operator(model->name) ? LEAST_OPERATOR_COMPILES
                                                                : LEAST_COMPILES) &&
            !has_stopped_compiling(&model->counts, executions) &&
            (!worst || rounds > worst->counts.compile_rounds)) {
            worst = model;
        }
    }
    if (!worst) {
        return;
    }
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_REPEATED_COMPILES, 0, NULL);
    finding->headline = must_format("%s is compiled again and again.", worst->name);
    finding->evidence = must_format("It has had %" PRId64 " compiles for %" PRId64
                                    " executions, and each compiled version may stay in memory.",
                                    worst->counts.compiles, worst->counts.executions);
    finding->fix = must_format("Compile or load it once, outside the loop. Pad its inputs to a few "
                               "fixed shapes, and pass values that change as arrays.");
}
