/* For a process that ran out of memory with nothing else wrong: says what did not fit, or outgrew
 * it. */
#include <stdlib.h>
#include <string.h>

#include "analysis/findings.h"
#include "analysis/gpu.h"
#include "analysis/phrases.h"
#include "support/memory.h"
#include "watch/parts.h"

static const struct {
    const char *words;
    const char *fix;
} ROLES[] = {
    [FORMAT_ROLE_UNKNOWN] = {"other arrays",
                             "Use a smaller batch or dtype, or work through the data in pieces."},
    [FORMAT_ROLE_PARAMETER] = {"parameters", "Load the model in bfloat16 or quantised, or shard or "
                                             "offload it. A smaller batch will not help much."},
    [FORMAT_ROLE_GRADIENT] = {"gradients", "Freeze layers, train adapters, or shard the model."},
    [FORMAT_ROLE_OPTIMIZER_STATE] = {"optimizer state", "Use an optimizer with less state (8-bit "
                                                        "Adam, Adafactor or SGD), or shard it."},
    [FORMAT_ROLE_SAVED_FOR_BACKWARD] =
        {"tensors saved for backward",
         "Use a smaller batch with gradient accumulation, or activation checkpointing. If no "
         "gradients are needed, run it under torch.no_grad()."},
    [FORMAT_ROLE_BUFFER] = {"module buffers", "Use a smaller dtype, or a shorter maximum length."},
    [FORMAT_ROLE_TEMPORARY] = {"temporary space", "Use a smaller batch, or split the function."},
};

struct usage {
    uint64_t bytes;
    uint64_t by_role[COUNT_OF(ROLES)];
    const struct analysis_group *largest;
};

static struct usage usage_on(const struct analysis *analysis, uint32_t pid, const char *device)
{
    struct usage usage = {0};
    for (size_t at = 0; at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        const char *own = group->ledger->device;
        if (group->process->pid == pid && group->ledger->kind == FORMAT_KIND_ARRAY &&
            (parts_is_host_device(device) ? parts_is_host_device(own) : !strcmp(own, device))) {
            usage.bytes += group->bytes;
            usage.by_role[group->role] += group->bytes;
            usage.largest = usage.largest ? usage.largest : group;
        }
    }
    return usage;
}

/* Takes the largest role out of `usage`. */
static enum format_role take_largest_role(struct usage *usage, uint64_t *bytes)
{
    enum format_role largest = FORMAT_ROLE_UNKNOWN;
    for (enum format_role role = 0; role < COUNT_OF(ROLES); role++) {
        largest = usage->by_role[role] > usage->by_role[largest] ? role : largest;
    }
    *bytes = usage->by_role[largest];
    usage->by_role[largest] = 0;
    return largest;
}

/* A smaller batch is the easier cure, so parameters are blamed only if little else is there. */
static enum format_role role_to_cut(struct usage usage, const struct analysis_failure *failure)
{
    uint64_t bytes;
    enum format_role largest = take_largest_role(&usage, &bytes);
    uint64_t request = failure->fatal ? bytes_max_known(failure->bytes, 0) : 0;
    bool is_loading = usage.bytes - bytes < bytes / 20 && request < bytes / 2;
    bool is_most = is_loading || usage.bytes - bytes + request < bytes / 3;
    return largest != FORMAT_ROLE_PARAMETER || is_most ? largest
                                                       : take_largest_role(&usage, &bytes);
}

static void report_model(struct analysis *analysis, const struct analysis_process *process,
                         const char *device, struct usage usage)
{
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_DOES_NOT_FIT, usage.bytes, &usage.largest->place);
    finding->headline = must_format("The work does not fit on %s.", device);
    finding->evidence =
        must_format("No leak shows in the %s of arrays that it held", ROUND_SIZE(usage.bytes));
    finding->fix = must_format("%s", ROLES[role_to_cut(usage, &process->failure)].fix);
    uint64_t bytes;
    enum format_role role = take_largest_role(&usage, &bytes);
    for (const char *joint = ":"; bytes > usage.bytes / 100 && (role || bytes < usage.bytes);
         joint = ",", role = take_largest_role(&usage, &bytes)) {
        phrase_append(&finding->evidence, "%s %s of %s", joint, ROUND_SIZE(bytes),
                      ROLES[role].words);
    }
    phrase_append(&finding->evidence, ".");
}

static void report_request(struct analysis *analysis, const struct analysis_process *process,
                           uint64_t held_bytes)
{
    const struct analysis_failure *failure = &process->failure;
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_DOES_NOT_FIT, failure->bytes, &failure->place);
    char *place = phrase_place(&failure->place);
    finding->headline =
        must_format("One allocation of %s%s%s does not fit on %s.", ROUND_SIZE(failure->bytes),
                    *place ? " at " : "", place, failure->device);
    finding->evidence =
        must_format("It is more than all %s that the process held there.", ROUND_SIZE(held_bytes));
    finding->fix = must_format("Check the shapes on that line, for a broadcast that was not meant. "
                               "If they are right, do the work in pieces.");
    free(place);
}

static bool joins_arrays(const struct analysis_process *process, const struct analysis_group *group)
{
    static const char *const CALLS[] = {"cat(", "concat", "stack(", "np.append(", "numpy.append("};
    struct source_line line = analysis_source(process, &group->place);
    bool joins = group->operation && strcmp(group->operation, "cat") == 0;
    for (size_t at = 0; at < COUNT_OF(CALLS); at++) {
        joins |= strstr(line.text, CALLS[at]) != NULL;
    }
    return joins;
}

/*
 * An array that is replaced by a longer copy leaves no pile. But memory then runs out while one
 * copy is made from the last, so both sizes are on record. Returns their difference, or 0.
 */
static uint64_t swelling_of(const struct analysis *analysis, const struct analysis_process *process,
                            const struct analysis_group *largest, uint64_t *line_bytes)
{
    const struct analysis_failure *failure = &process->failure;
    uint64_t size = largest->bytes / largest->count;
    uint64_t other = failure->fatal && findings_same_line(&failure->place, &largest->place)
                         ? failure->bytes
                         : size;
    for (const struct analysis_group *group = largest;
         group < analysis->groups + analysis->group_count; group++) {
        if (group->ledger == largest->ledger &&
            findings_same_line(&group->place, &largest->place)) {
            *line_bytes += group->bytes;
            other = other == size ? group->bytes / group->count : other;
        }
    }
    uint64_t step = bytes_max(size, other) - bytes_min(size, other);
    return step <= size / 8 && joins_arrays(process, largest) ? step * largest->count : 0;
}

static bool report_swelling(struct analysis *analysis, const struct analysis_process *process,
                            const struct usage *usage)
{
    uint64_t bytes = 0;
    uint64_t step = swelling_of(analysis, process, usage->largest, &bytes);
    if (!step || bytes < bytes_max(usage->bytes / 4, FINDINGS_LEAST_ARRAY_BYTES)) {
        return false;
    }
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_KEPT_ARRAYS, bytes, &usage->largest->place);
    finding->bytes_per_pass = step;
    finding->headline = findings_where(&usage->largest->place);
    phrase_append(&finding->headline, "an array is replaced by a longer copy on each pass.");
    finding->evidence = must_format(
        "That line holds %s, and was adding %s. Making a copy needs room for the old one too.",
        ROUND_SIZE(bytes), ROUND_SIZE(step));
    finding->fix =
        must_format("Bound its length, write the pieces to disk, or allocate it once and fill it "
                    "in. For a model's key-value cache, use fewer or shorter sequences.");
    return true;
}

/* A pile that is a small part of what was held explains nothing. */
static bool is_explained(const struct analysis *analysis, uint32_t pid, uint64_t array_bytes)
{
    for (size_t at = 0; at < analysis->finding_count; at++) {
        const struct analysis_finding *finding = &analysis->findings[at];
        bool is_small =
            finding->bytes_per_pass != FORMAT_UNKNOWN && finding->bytes < array_bytes / 20;
        if (finding->cause == ANALYSIS_WORKER_COPIES ||
            (finding->pid == pid && !is_small && finding->cause != ANALYSIS_REPEATED_COMPILES)) {
            return true;
        }
    }
    return false;
}

void find_lack_of_room(struct analysis *analysis, const struct analysis_process *process)
{
    const struct analysis_failure *failure = &process->failure;
    if (!(failure->fatal || process->verdict.oom >= JOB_OOM_LIKELY) || process->list.partial) {
        return;
    }
    const struct gpu_failure *on_gpu = failure->fatal ? gpus_failure(process) : NULL;
    if (on_gpu && on_gpu->cause != GPU_CAUSE_LIVE_ARRAYS &&
        on_gpu->cause != GPU_CAUSE_REQUEST_TOO_LARGE) {
        return;
    }
    const char *device = failure->fatal ? failure->device : "cpu";
    struct usage usage = usage_on(analysis, process->pid, device);
    const struct job_host *host = &process->host;
    bool is_resident = parts_is_host_device(device) && host->resident_bytes != FORMAT_UNKNOWN;
    uint64_t held_bytes = is_resident ? bytes_max(usage.bytes, host->resident_bytes) : usage.bytes;
    uint64_t other_bytes = is_resident ? host->parts[JOB_PART_UNEXPLAINED] : 0;
    if (failure->fatal && failure->bytes != FORMAT_UNKNOWN && failure->bytes > held_bytes) {
        report_request(analysis, process, held_bytes);
    } else if (usage.largest && !is_explained(analysis, process->pid, usage.bytes) &&
               !report_swelling(analysis, process, &usage) && usage.bytes > other_bytes / 2) {
        report_model(analysis, process, device, usage);
    }
}
