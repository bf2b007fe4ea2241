#include "analysis/findings.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/phrases.h"
#include "support/memory.h"
#include "watch/parts.h"

const char *findings_size(uint64_t bytes, char buffer[TEXT_SIZE_BYTES])
{
    char *zero = strstr(text_size(bytes, buffer), ".0 ");
    if (zero) {
        memmove(zero, zero + 2, strlen(zero + 2) + 1);
    }
    return buffer;
}

struct analysis_finding *findings_add(struct analysis *analysis,
                                      const struct analysis_process *process,
                                      enum analysis_cause cause, uint64_t bytes,
                                      const struct analysis_place *place)
{
    struct analysis_finding *finding = APPEND(analysis->findings, analysis->finding_count);
    *finding = (struct analysis_finding){
        .cause = cause,
        .pid = process->pid,
        .file = place && place->file ? must(strdup(place->file)) : NULL,
        .line = place ? place->line : 0,
        .bytes = bytes,
        .bytes_per_pass = FORMAT_UNKNOWN,
        .bytes_per_second = FORMAT_UNKNOWN,
        .seconds_left = FORMAT_UNKNOWN,
    };
    return finding;
}

bool findings_has(const struct analysis *analysis, uint32_t pid, enum analysis_cause cause)
{
    for (size_t at = 0; at < analysis->finding_count; at++) {
        if (analysis->findings[at].pid == pid && analysis->findings[at].cause == cause) {
            return true;
        }
    }
    return false;
}

char *findings_where(const struct analysis_place *place)
{
    char *name = phrase_place(place);
    char *words = must_format("%s%s%s", *name ? "At " : "", name, *name ? ", " : "");
    free(name);
    return words;
}

bool findings_same_line(const struct analysis_place *first, const struct analysis_place *second)
{
    return first->file && first->file == second->file && first->line == second->line;
}

static uint64_t room_on(const struct analysis *analysis, const struct analysis_process *process,
                        const char *name)
{
    if (!name || parts_is_host_device(name)) {
        return analysis->job.limit ? analysis->job.limit->remaining_bytes : FORMAT_UNKNOWN;
    }
    return analysis_room_on(process, name);
}

void findings_set_rate(const struct analysis *analysis, const struct analysis_process *process,
                       struct analysis_finding *finding, const char *device,
                       uint64_t bytes_per_second)
{
    const uint64_t year_seconds = UINT64_C(365) * 24 * 3600;
    if (!bytes_per_second || bytes_per_second == FORMAT_UNKNOWN) {
        return;
    }
    finding->bytes_per_second = bytes_per_second;
    phrase_append(&finding->evidence, " That is %s a second", ROUND_SIZE(bytes_per_second));
    uint64_t room = room_on(analysis, process, device);
    bool ran_out = process->failure.fatal || process->verdict.oom >= JOB_OOM_LIKELY;
    if (!ran_out && room != FORMAT_UNKNOWN && room / bytes_per_second < year_seconds) {
        char duration[PHRASE_DURATION_BYTES];
        finding->seconds_left = room / bytes_per_second;
        phrase_duration((uint64_t)((double)room / (double)bytes_per_second * 1e9), duration);
        phrase_append(&finding->evidence, ", which %s the remaining %s in %s",
                      process->end.how == ANALYSIS_RUNNING ? "will use up" : "would have used up",
                      ROUND_SIZE(room), duration);
    }
    phrase_append(&finding->evidence, ".");
}

static void examine_record(struct analysis *analysis, struct analysis_process *process)
{
    if (process->file) {
        find_piling_buffers(analysis, process);
        find_piles_at_peaks(analysis, process);
        find_filling_arenas(analysis, process);
    }
    for (size_t at = 0; at < process->guest_count; at++) {
        examine_record(analysis, &process->guests[at]);
    }
}

static int largest_first(const void *left, const void *right)
{
    const struct analysis_finding *first = left;
    const struct analysis_finding *second = right;
    if (first->bytes != second->bytes) {
        return first->bytes > second->bytes ? -1 : 1;
    }
    return first->pid != second->pid ? (first->pid < second->pid ? -1 : 1)
                                     : (int)first->cause - (int)second->cause;
}

void findings_find(struct analysis *analysis)
{
    find_copying_workers(analysis);
    for (size_t at = 0; at < analysis->process_count; at++) {
        struct analysis_process *process = &analysis->processes[at];
        examine_record(analysis, process);
        find_pool_trouble(analysis, process);
        find_repeated_compiles(analysis, process);
        find_unexplained_growth(analysis, process);
    }
    for (size_t at = 0; at < analysis->process_count; at++) {
        find_lack_of_room(analysis, &analysis->processes[at]);
    }
    if (analysis->finding_count) {
        qsort(analysis->findings, analysis->finding_count, sizeof *analysis->findings,
              largest_first);
    }
}

void findings_free(struct analysis *analysis)
{
    for (size_t at = 0; at < analysis->finding_count; at++) {
        struct analysis_finding *finding = &analysis->findings[at];
        free(finding->headline);
        free(finding->evidence);
        free(finding->fix);
        free(finding->file);
    }
    free(analysis->findings);
    analysis->findings = NULL;
    analysis->finding_count = 0;
}
