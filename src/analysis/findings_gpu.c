/* The findings that follow from the cause of a failure on a GPU. */
#include <stdlib.h>

#include "analysis/findings.h"
#include "analysis/gpu.h"
#include "analysis/phrases.h"
#include "support/memory.h"

static void report_holes(struct analysis *analysis, const struct analysis_process *process,
                         const struct gpu_failure *failure)
{
    const struct gpu_pin *pin = failure->pin_count ? failure->pins : NULL;
    uint64_t cached = failure->breakdown.parts[GPU_PART_CACHED];
    uint64_t hole = failure->breakdown.largest_hole_bytes;
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_FRAGMENTATION, cached, pin ? &pin->place : NULL);
    finding->headline = must_format("The pool on %s is fragmented.", process->failure.device);
    finding->evidence = must_format("A request failed with %s free in it.", ROUND_SIZE(cached));
    if (hole != FORMAT_UNKNOWN) {
        phrase_append(&finding->evidence, " The largest hole was %s.", ROUND_SIZE(hole));
    }
    if (pin && pin->place.file) {
        char *place = phrase_place(&pin->place);
        phrase_append(&finding->evidence, " %s from %s pins %s.", ROUND_SIZE(pin->array_bytes),
                      place, ROUND_SIZE(pin->pinned_bytes));
        free(place);
    }
    finding->fix =
        must_format(FINDINGS_FRAGMENTATION_FIX " With PyTorch, set "
                                               "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.");
}

static void report_sharing(struct analysis *analysis, const struct analysis_process *process,
                           const struct gpu_breakdown *breakdown)
{
    uint64_t in_job = breakdown->parts[GPU_PART_REST_OF_JOB];
    uint64_t others = breakdown->parts[GPU_PART_OTHER_PROCESSES];
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_SHARED_GPU, in_job + others, NULL);
    finding->headline = must_format("Other processes held %s of %s.", ROUND_SIZE(in_job + others),
                                    process->failure.device);
    finding->evidence =
        must_format("This one held %s of the GPU's %s.", ROUND_SIZE(breakdown->process_bytes),
                    ROUND_SIZE(breakdown->total_bytes));
    finding->fix = must_format(
        in_job > others ? "They are of this job. Give each its own GPU before it first uses CUDA, "
                          "and load checkpoints onto that one."
                        : "Find them with nvidia-smi, or choose a free GPU with "
                          "CUDA_VISIBLE_DEVICES.");
}

void find_gpu_trouble(struct analysis *analysis, const struct analysis_process *process,
                      const struct gpu_failure *failure)
{
    if (failure->cause == GPU_CAUSE_FRAGMENTATION) {
        report_holes(analysis, process, failure);
    } else if (failure->cause == GPU_CAUSE_OTHER_PROCESSES) {
        report_sharing(analysis, process, &failure->breakdown);
    }
}
