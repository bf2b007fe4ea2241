/* Findings for buffers that pile up: a graph that is kept alive, other arrays, and blocks. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/findings.h"
#include "analysis/growth.h"
#include "analysis/internal.h"
#include "analysis/phrases.h"
#include "analysis/stacks.h"
#include "support/memory.h"
#include "watch/parts.h"

/* The growing series of one ledger, or those of them that a graph has saved, or has not. */
struct pile {
    struct analysis_process *process;
    const struct reader_ledger *ledger;
    uint64_t bytes;
    uint64_t bytes_per_pass;
    uint64_t first_born;
    const struct growth_series *largest;
    struct analysis_place place;
    /* Of the largest series, and of any others from its line. */
    uint64_t place_bytes_per_pass;
};

static bool is_in_pile(const struct growth_series *series, unsigned ledger, bool saved)
{
    return series->is_growing && series->ledger == ledger &&
           (series->saved_bytes > series->bytes / 2) == saved;
}

static struct pile gather_pile(struct analysis_process *process, const struct growth *growth,
                               unsigned ledger, bool saved)
{
    struct pile pile = {process, &process->file->record.ledgers[ledger], .first_born = UINT64_MAX};
    const struct growth_series *end = growth->series + growth->count;
    for (const struct growth_series *series = growth->series; series < end; series++) {
        if (is_in_pile(series, ledger, saved)) {
            pile.bytes += series->bytes;
            pile.bytes_per_pass += series->bytes / series->passes;
            pile.first_born = bytes_min(pile.first_born, series->first_born);
            pile.largest =
                !pile.largest || series->bytes > pile.largest->bytes ? series : pile.largest;
        }
    }
    if (!pile.largest) {
        return pile;
    }
    pile.place = names_place(process, pile.largest->site);
    for (const struct growth_series *series = growth->series; series < end; series++) {
        if (series == pile.largest ||
            (is_in_pile(series, ledger, saved) &&
             findings_same_line(&names_site(process, series->site)->place, &pile.place))) {
            pile.place_bytes_per_pass += series->bytes / series->passes;
        }
    }
    return pile;
}

static struct analysis_finding *add_finding(struct analysis *analysis, const struct pile *pile,
                                            enum analysis_cause cause)
{
    struct analysis_finding *finding =
        findings_add(analysis, pile->process, cause, pile->bytes, &pile->place);
    finding->bytes_per_pass = pile->bytes_per_pass;
    finding->evidence =
        must_format("%" PRIu32 " passes have left %s alive on %s", pile->largest->passes,
                    ROUND_SIZE(pile->bytes), pile->ledger->device);
    if (pile->bytes_per_pass - pile->place_bytes_per_pass > pile->bytes_per_pass / 50) {
        phrase_append(&finding->evidence, ", at %s a pass over all lines",
                      ROUND_SIZE(pile->bytes_per_pass));
    }
    phrase_append(&finding->evidence, ".");
    uint64_t elapsed_ns = growth_ns_since(pile->process, pile->first_born);
    findings_set_rate(analysis, pile->process, finding, pile->ledger->device,
                      growth_per_second(pile->bytes, elapsed_ns));
    if (pile->process->at == ANALYSIS_AT_PEAK) {
        phrase_append(&finding->evidence, " This was at the peak; it was freed before the exit.");
    }
    return finding;
}

/* What a pass makes last is its result, and holding on to that is what keeps the graph. */
static struct analysis_place end_of_graph(const struct pile *pile, const struct growth *growth)
{
    const struct growth_series *last = pile->largest;
    for (size_t at = 0; at < growth->count; at++) {
        const struct growth_series *series = &growth->series[at];
        if (series->is_growing && series->ledger == last->ledger &&
            series->passes + 1 >= pile->largest->passes && series->first_born > last->first_born) {
            last = series;
        }
    }
    return names_place(pile->process, last->site);
}

static void report_graph(struct analysis *analysis, const struct pile *pile,
                         const struct growth *growth)
{
    struct analysis_finding *finding = add_finding(analysis, pile, ANALYSIS_KEPT_GRAPH);
    bool has_run = pile->process->file->record.backward_event > pile->first_born;
    finding->headline = findings_where(&pile->place);
    phrase_append(&finding->headline, "%s a pass is saved for a backward pass %s.",
                  ROUND_SIZE(pile->place_bytes_per_pass),
                  has_run ? "and never released" : "that never ran");
    struct analysis_place end = end_of_graph(pile, growth);
    if (end.file && !findings_same_line(&end, &pile->place)) {
        char *place = phrase_place(&end);
        phrase_append(&finding->evidence, " Each pass's graph ends at %s.", place);
        free(place);
    }
    finding->fix = must_format(
        "%s, or keep a number with .item() or a tensor with .detach(), and not the result itself, "
        "which holds its whole graph.",
        has_run ? "Drop retain_graph=True if it is set, compute metrics under torch.no_grad()"
                : "Run the loop under torch.no_grad()");
    /* A loop over layers, outside any module, looks the same. */
    if (!has_run && pile->process->file->record.backward_event) {
        phrase_append(&finding->fix, " If the loop is over the layers of one training step, use a "
                                     "smaller batch or activation checkpointing.");
    }
}

/* A model only returns its output. It is the code around the outermost module that keeps it. */
static void name_model_caller(struct analysis_finding *finding, const struct pile *pile)
{
    struct analysis_place frames[FORMAT_MAX_FRAMES];
    const struct analysis_place *caller = NULL;
    for (size_t at = analysis_stack(pile->process, pile->largest->site, frames); at--;) {
        if (frames[at].file && strstr(frames[at].file, "/torch/nn/modules/")) {
            if (caller && !findings_same_line(caller, &pile->place)) {
                char *place = phrase_place(caller);
                phrase_append(&finding->evidence, " The model is called at %s.", place);
                free(place);
            }
            return;
        }
        caller = stacks_is_users(&frames[at]) ? &frames[at] : caller;
    }
}

static void report_arrays(struct analysis *analysis, const struct pile *pile)
{
    struct analysis_finding *finding = add_finding(analysis, pile, ANALYSIS_KEPT_ARRAYS);
    finding->headline = findings_where(&pile->place);
    phrase_append(&finding->headline, "%s of arrays a pass is made and %s.",
                  ROUND_SIZE(pile->place_bytes_per_pass),
                  pile->process->at == ANALYSIS_AT_PEAK ? "kept" : "never freed");
    name_model_caller(finding, pile);
    finding->fix = must_format("Find the list, cache or closure that keeps them, and bound it or "
                               "keep a summary instead. A slice or view keeps its whole array.%s",
                               strncmp(pile->ledger->device, "webgpu", strlen("webgpu")) == 0
                                   ? " Call dispose() or destroy() on what is done with."
                                   : "");
}

static void report_blocks(struct analysis *analysis, const struct pile *pile)
{
    struct analysis_finding *finding = add_finding(analysis, pile, ANALYSIS_OUTSIDE_ARRAYS);
    finding->headline = findings_where(&pile->place);
    phrase_append(&finding->headline, "%s grows outside arrays, by %s of %s a pass.",
                  *finding->headline ? "memory" : "Memory", ROUND_SIZE(pile->place_bytes_per_pass),
                  pile->ledger->kind == FORMAT_KIND_HEAP ? "heap blocks" : "mappings");
    finding->fix = must_format("Find what keeps the objects that are made there, and bound it.");
}

/* Address space that was never touched harms nobody. */
static bool is_notable(const struct pile *pile)
{
    if (pile->ledger->kind == FORMAT_KIND_ARRAY) {
        return pile->bytes >= FINDINGS_LEAST_ARRAY_BYTES;
    }
    return pile->bytes >= FINDINGS_LEAST_BLOCK_BYTES &&
           pile->bytes / 2 < pile->process->host.resident_bytes;
}

/* A pile that lasted to the end is in the peak too. */
static bool is_reported(const struct analysis *analysis, struct analysis_process *process,
                        const struct growth *growth, unsigned ledger)
{
    for (int saved = 0; saved < 2; saved++) {
        struct pile pile = gather_pile(process, growth, ledger, saved);
        for (size_t at = 0; pile.largest && at < analysis->finding_count; at++) {
            const struct analysis_finding *finding = &analysis->findings[at];
            if (finding->pid == process->pid && finding->bytes_per_pass != FORMAT_UNKNOWN &&
                finding->line == pile.place.line) {
                return true;
            }
        }
    }
    return false;
}

/* The peak shows each buffer's latest role, and some lose theirs as their graph is dropped. */
static void restore_saved_roles(struct growth *growth, unsigned ledger)
{
    for (size_t at = 0; at < growth->count; at++) {
        if (growth->series[at].ledger == ledger) {
            growth->series[at].saved_bytes = growth->series[at].bytes;
        }
    }
}

void find_piling_buffers(struct analysis *analysis, struct analysis_process *process)
{
    struct growth growth = growth_find(process);
    growth_rate_groups(analysis, process, &growth);
    for (unsigned ledger = 0; growth.count && ledger < process->file->record.ledger_count;
         ledger++) {
        if (process->at == ANALYSIS_AT_PEAK && is_reported(analysis, process, &growth, ledger)) {
            continue;
        }
        struct pile graph = gather_pile(process, &growth, ledger, true);
        if (process->at == ANALYSIS_AT_PEAK && graph.largest && is_notable(&graph)) {
            restore_saved_roles(&growth, ledger);
            graph = gather_pile(process, &growth, ledger, true);
        }
        struct pile rest = gather_pile(process, &growth, ledger, false);
        if (graph.largest && is_notable(&graph)) {
            report_graph(analysis, &graph, &growth);
        }
        if (rest.largest && is_notable(&rest)) {
            (rest.ledger->kind == FORMAT_KIND_ARRAY ? report_arrays : report_blocks)(analysis,
                                                                                     &rest);
        }
    }
    growth_free(&growth);
}
