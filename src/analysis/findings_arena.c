/* The finding for a model whose arena keeps filling. Its buffers are the arena's secret. */
#include <inttypes.h>

#include "analysis/findings.h"
#include "analysis/internal.h"
#include "analysis/models.h"
#include "analysis/phrases.h"
#include "support/memory.h"
#include "watch/parts.h"

static uint64_t risen_bytes(const struct observer_counts *counts)
{
    uint64_t bytes;
    if (counts->pool_rise_bytes <= 0) {
        return 0;
    }
    bool overflows = __builtin_mul_overflow(counts->pool_rise_bytes, counts->executions, &bytes);
    return bytes_min(overflows ? UINT64_MAX : bytes, models_arenas_bytes(counts));
}

/* A runtime that shows its arrays has had them blamed already. */
static bool is_explained(const struct analysis *analysis, uint32_t pid, uint64_t bytes)
{
    for (size_t at = 0; at < analysis->finding_count; at++) {
        const struct analysis_finding *finding = &analysis->findings[at];
        if (finding->pid == pid && finding->cause <= ANALYSIS_KEPT_ARRAYS &&
            finding->bytes > bytes / 4 * 3 && finding->bytes / 4 * 3 < bytes) {
            return true;
        }
    }
    return false;
}

static const struct reader_buffer *newest_chunk(const struct analysis_process *process,
                                                const struct observer_counts *counts)
{
    const struct reader_buffer *newest = NULL;
    for (size_t at = 0; at < process->list.count; at++) {
        const struct reader_buffer *buffer = &process->list.buffers[at];
        if (process->file->record.ledgers[buffer->ledger].kind != FORMAT_KIND_ARRAY &&
            models_is_largest_chunk(counts, buffer->bytes) &&
            (!newest || buffer->born > newest->born)) {
            newest = buffer;
        }
    }
    return newest;
}

static void report_arena(struct analysis *analysis, struct analysis_process *process,
                         const struct observer_model *model)
{
    const struct observer_counts *counts = &model->counts;
    const struct reader_buffer *chunk = newest_chunk(process, counts);
    struct analysis_place place = {0};
    if (chunk) {
        place = names_place(process, chunk->site);
    }
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_OUTSIDE_ARRAYS, risen_bytes(counts), &place);
    finding->bytes_per_pass = (uint64_t)counts->pool_rise_bytes;
    finding->headline = findings_where(&place);
    phrase_append(&finding->headline, "%s execution of %s leaves %s more in its arena.",
                  *finding->headline ? "each" : "Each", model->name,
                  ROUND_SIZE(finding->bytes_per_pass));
    finding->evidence =
        must_format("After %" PRId64 " executions, the arena holds %s and has not levelled off.",
                    counts->executions, ROUND_SIZE((uint64_t)counts_arena_bytes(counts)));
    finding->fix = must_format(
        "An output lives in the arena for as long as it, or a view of it, is kept. Find the list "
        "or cache that keeps the outputs, and bound it; from C, release each one. If it is the "
        "inputs that keep growing, cap their size.");
}

void find_filling_arenas(struct analysis *analysis, struct analysis_process *process)
{
    for (size_t at = 0; process->observed && at < process->observed->model_count; at++) {
        const struct observer_model *model = &process->observed->models[at];
        uint64_t bytes = risen_bytes(&model->counts);
        if (bytes >= FINDINGS_LEAST_BLOCK_BYTES && !is_explained(analysis, process->pid, bytes)) {
            report_arena(analysis, process, model);
        }
    }
}
