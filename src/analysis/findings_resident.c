/* Findings from the supervisor's samples, for memory that no recorded buffer explains. */
#include <inttypes.h>
#include <string.h>

#include "analysis/findings.h"
#include "analysis/growth.h"
#include "analysis/internal.h"
#include "analysis/phrases.h"
#include "observer/snapshot.h"
#include "support/memory.h"
#include "watch/parts.h"

#define LEAST_RISE_BYTES (16 * MIB)
#define LEAST_COPIED_BYTES (24 * MIB)
#define LONGEST_WARM_UP_NS (UINT64_C(120) * 1000 * 1000 * 1000)

enum { STRETCHES = 4, LEAST_STRETCH_EVENTS = 500, WARM_UP_EXECUTIONS = 200 };

/* Samples at the ends of a few stretches of equal length. */
struct window {
    struct watch_series_point ends[STRETCHES + 1];
};

static struct window window_of(const struct watch_series *series, uint32_t stride)
{
    struct window window;
    for (uint32_t at = 0; at <= STRETCHES; at++) {
        window.ends[at] = series->points[series->count - 1 - (STRETCHES - at) * stride];
    }
    return window;
}

static uint64_t rise_between(const struct watch_series_point *from,
                             const struct watch_series_point *to)
{
    return bytes_over(to->anonymous_bytes, from->anonymous_bytes);
}

/* A rise that is levelling off fails this. */
static bool rises_steadily(const struct window *window)
{
    const struct watch_series_point *first = window->ends;
    const struct watch_series_point *last = &window->ends[STRETCHES];
    uint64_t rise = rise_between(first, last);
    uint64_t elapsed_ns = bytes_over(last->monotonic_ns, first->monotonic_ns);
    if (rise < LEAST_RISE_BYTES || rise < last->anonymous_bytes / 20 || !elapsed_ns) {
        return false;
    }
    for (const struct watch_series_point *from = first; from < last; from++) {
        const struct watch_series_point *to = from + 1;
        double share =
            (double)bytes_over(to->monotonic_ns, from->monotonic_ns) / (double)elapsed_ns;
        if ((double)rise_between(from, to) <= (double)rise * share / 3 ||
            bytes_over(to->array_bytes, first->array_bytes) > rise / 4) {
            return false;
        }
    }
    return true;
}

/* Imports leave blocks, such as object arenas. Larger ones than those are mostly untouched. */
static bool includes_imports(struct analysis_process *process, const struct window *window,
                             unsigned one_part_in)
{
    uint64_t bytes = 0;
    for (size_t at = 0; at < process->list.count; at++) {
        const struct reader_buffer *buffer = &process->list.buffers[at];
        if (buffer->born > window->ends->commit &&
            process->file->record.ledgers[buffer->ledger].kind != FORMAT_KIND_ARRAY &&
            names_stack_has_file(process, buffer->site, "<frozen importlib.")) {
            bytes += bytes_min(buffer->bytes, MIB);
        }
    }
    return bytes > rise_between(window->ends, &window->ends[STRETCHES]) / one_part_in;
}

/* Checkpointing calls each layer as a model of its own, so the sum says little of the steps. */
static int64_t most_executions(const struct analysis_process *process)
{
    int64_t most = 0;
    for (size_t at = 0; process->observed && at < process->observed->model_count; at++) {
        int64_t executions = process->observed->models[at].counts.executions;
        most = executions > most ? executions : most;
    }
    return most;
}

/* Imports and compiles grow steadily too, but they make few arrays, and they end. */
static bool is_past_warm_up(struct analysis_process *process, const struct window *window)
{
    const struct watch_series_point *first = window->ends;
    const struct watch_series_point *last = &window->ends[STRETCHES];
    if (last->monotonic_ns - first->monotonic_ns >= LONGEST_WARM_UP_NS) {
        return true;
    }
    uint64_t arrays = 0;
    uint64_t peak_bytes = 0;
    for (unsigned at = 0; process->file && at < process->file->record.ledger_count; at++) {
        const struct reader_ledger *ledger = &process->file->record.ledgers[at];
        if (ledger->kind == FORMAT_KIND_ARRAY) {
            arrays += ledger->allocations;
            peak_bytes += parts_is_host_device(ledger->device) ? ledger->peak_bytes : 0;
        }
    }
    /* In the first steps, freed arrays leave holes that malloc has yet to reuse. */
    if (rise_between(first, last) / 4 < peak_bytes &&
        most_executions(process) < WARM_UP_EXECUTIONS) {
        return false;
    }
    uint64_t events = bytes_over(last->commit, first->commit);
    for (const struct watch_series_point *from = first; from < last; from++) {
        uint64_t stretch_events = bytes_over(from[1].commit, from->commit);
        if (stretch_events < LEAST_STRETCH_EVENTS || stretch_events < events / STRETCHES / 4) {
            return false;
        }
    }
    return arrays > events / 4 && !includes_imports(process, window, 32);
}

/* Running out proves nothing if it was on a GPU, in one step much larger than the rise, or after
 * imports that were most of the rise. */
static bool used_up_memory(struct analysis_process *process, const struct window *window)
{
    const struct analysis_failure *failure = &process->failure;
    uint64_t rise = rise_between(window->ends, &window->ends[STRETCHES]);
    return process->verdict.oom >= JOB_OOM_LIKELY && rise > process->host.peak_resident_bytes / 2 &&
           (!failure->fatal || (parts_is_host_device(failure->device) && failure->bytes < rise)) &&
           !includes_imports(process, window, 12);
}

static bool is_compiling(const struct analysis_process *process)
{
    for (size_t at = 0; process->observed && at < process->observed->span_count; at++) {
        if (process->observed->spans[at].kind == MEMTALLY_EVENT_COMPILE) {
            return true;
        }
    }
    return false;
}

static void report_rise(struct analysis *analysis, const struct analysis_process *process,
                        const struct window *window)
{
    const struct watch_series_point *first = window->ends;
    const struct watch_series_point *last = &window->ends[STRETCHES];
    uint64_t rise = rise_between(first, last);
    uint64_t elapsed_ns = last->monotonic_ns - first->monotonic_ns;
    uint64_t rate = growth_per_second(rise, elapsed_ns);
    char duration[PHRASE_DURATION_BYTES];
    struct analysis_finding *finding =
        findings_add(analysis, process, ANALYSIS_OUTSIDE_ARRAYS, rise, NULL);
    finding->headline = must_format("Memory keeps growing outside arrays.");
    finding->evidence = must_format(
        "Over the last %s, resident memory rose by %s while arrays stayed near %s.",
        phrase_duration(elapsed_ns, duration), ROUND_SIZE(rise), ROUND_SIZE(last->array_bytes));
    findings_set_rate(analysis, process, finding, NULL, rate);
    bool trains = process->file && process->file->record.backward_event > first->commit;
    finding->fix = must_format(
        "%sLook for small objects that pile up, in a list, a cache or a native library. "
        "NumPy arrays under 64 KiB count as such.",
        trains ? "A running sum such as `total += loss` keeps every step's graph nodes: add "
                 "loss.item() instead. "
               : "");
}

void find_unexplained_growth(struct analysis *analysis, struct analysis_process *process)
{
    if (!process->watched || is_compiling(process) ||
        findings_has(analysis, process->pid, ANALYSIS_REPEATED_COMPILES) ||
        findings_has(analysis, process->pid, ANALYSIS_OUTSIDE_ARRAYS)) {
        return;
    }
    const struct watch_series *series = &process->watched->series;
    uint32_t longest = series->count ? (series->count - 1) / STRETCHES : 0;
    for (uint32_t stride = longest; stride && stride >= longest / 4; stride--) {
        struct window window = window_of(series, stride);
        if (rises_steadily(&window) &&
            (used_up_memory(process, &window) || is_past_warm_up(process, &window))) {
            report_rise(analysis, process, &window);
            return;
        }
    }
}

/* Copying an inherited page makes it private, and leaves the worker's resident size as it was. */
static uint64_t copied_bytes(const struct analysis_process *process)
{
    const struct reader_watched *watched = process->watched;
    if (!watched || !(watched->flags & WATCH_PROCESS_FORKED) || !watched->series.count) {
        return 0;
    }
    const struct watch_sample *last = &watched->last;
    uint64_t anonymous = last->resident.anonymous_bytes;
    uint64_t own = bytes_max(bytes_over(anonymous, watched->series.points[0].anonymous_bytes),
                             last->array_bytes + last->heap_bytes);
    uint64_t copied = bytes_over(bytes_min(last->private_bytes, anonymous), own);
    return copied >= LEAST_COPIED_BYTES && copied >= bytes_over(anonymous, own) / 4 ? copied : 0;
}

/* Once a parent has gone, its pages are its child's alone, with no copy made. */
static bool outlived_parent(const struct analysis *analysis, const struct analysis_process *worker)
{
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *parent = &analysis->processes[at];
        if (parent->pid == worker->parent_pid) {
            return parent->end.monotonic_ns < worker->watched->last.monotonic_ns;
        }
    }
    return true;
}

void find_copying_workers(struct analysis *analysis)
{
    const struct analysis_process *worst = NULL;
    size_t count = 0;
    for (size_t at = 0; at < analysis->process_count; at++) {
        const struct analysis_process *process = &analysis->processes[at];
        if (copied_bytes(process) && !outlived_parent(analysis, process)) {
            worst = !worst || copied_bytes(process) > copied_bytes(worst) ? process : worst;
            count++;
        }
    }
    if (!worst) {
        return;
    }
    uint64_t copied = copied_bytes(worst);
    struct analysis_finding *finding =
        findings_add(analysis, worst, ANALYSIS_WORKER_COPIES, copied, NULL);
    finding->headline =
        count == 1
            ? must_format("A forked worker has copied %s of its parent's memory.",
                          ROUND_SIZE(copied))
            : must_format("%zu forked workers have each copied up to %s of their parent's memory.",
                          count, ROUND_SIZE(copied));
    finding->evidence = must_format(
        "Process %" PRIu32 " has that much private memory beyond what it allocated. In Python, "
        "reading an object writes its reference count, which copies its page.",
        worst->pid);
    finding->fix =
        must_format("Keep the data in arrays, tensors or a mapped file, and not in lists "
                    "or dicts of objects; or use fewer workers.");
}
