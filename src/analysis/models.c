#include "analysis/models.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "observer/ending.h"
#include "support/memory.h"
#include "text/text.h"

/* Any arena grows a little in its first runs. */
enum { LEAST_POOL_GROWTH = 1 << 20 };

#define SIZE(bytes) text_size((uint64_t)(bytes), (char[TEXT_SIZE_BYTES]){0})

void models_read(struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    size_t bytes;
    if (reader_section(record, FORMAT_SECTION_OBSERVER, &bytes)) {
        process->observed = must(observer_snapshot_read(record->data, record->size, record->live));
    }
}

int64_t models_peak_bytes(const struct observer_counts *counts)
{
    return counts->peak_array_bytes > counts->peak_block_bytes ? counts->peak_array_bytes
                                                               : counts->peak_block_bytes;
}

/* An arena's chunks run ahead of what fills them. */
int64_t models_growth_bytes(const struct observer_counts *counts)
{
    return counts->pool_rise_bytes > 0 ? counts->pool_rise_bytes : counts->growth_bytes;
}

uint64_t models_arenas_bytes(const struct observer_counts *counts)
{
    int64_t each =
        counts->pool_reserved_bytes > 0 ? counts->pool_reserved_bytes : counts->pool_in_use_bytes;
    int64_t bytes;
    if (__builtin_mul_overflow(each, counts->compiles > 1 ? counts->compiles : 1, &bytes)) {
        return INT64_MAX;
    }
    return bytes > 0 ? (uint64_t)bytes : 0;
}

/* One execution may also take smaller chunks, and an allocator may round a chunk up. */
bool models_is_largest_chunk(const struct observer_counts *counts, uint64_t bytes)
{
    uint64_t step = (uint64_t)counts->pool_growth_bytes;
    return counts->pool_growth_bytes > 0 && bytes > step / 2 && bytes <= step + step / 8;
}

uint64_t models_executions(const struct observer_snapshot *observed)
{
    uint64_t executions = 0;
    for (size_t at = 0; observed && at < observed->model_count; at++) {
        executions += (uint64_t)observed->models[at].counts.executions;
    }
    return executions;
}

static char *activity(unsigned kind, const char *name, int64_t executions)
{
    if (kind == MEMTALLY_EVENT_EXECUTE) {
        return must_format("executing %s (execution %" PRId64 ")", name, executions);
    }
    return must_format(kind == MEMTALLY_EVENT_COMPILE ? "compiling %s" : "in the span \"%s\"",
                       name);
}

/* Adds `more` to `*text`, and frees it. */
static void append(char **text, char *more)
{
    char *joined = must_format("%s%s", *text, more);
    free(*text);
    free(more);
    *text = joined;
}

char *models_phrase_open_spans(const struct analysis_process *process)
{
    const struct observer_snapshot *observed = process->observed;
    const struct observer_open_span *blamed = observed ? ending_span_to_blame(observed) : NULL;
    if (!blamed) {
        return NULL;
    }
    bool died = process->end.how == ANALYSIS_SIGNAL || process->end.how == ANALYSIS_VANISHED;
    char *text = must_format("%s ", died                                   ? "died"
                                    : process->end.how == ANALYSIS_RUNNING ? "is"
                                                                           : "exited while");
    append(&text, activity(blamed->kind, blamed->name, blamed->span.executions));
    if (blamed->span.before.remaining_bytes >= 0) {
        append(&text, must_format(", which began with %s of memory remaining",
                                  SIZE(blamed->span.before.remaining_bytes)));
    }
    size_t listed = 0;
    size_t queued = 0;
    for (size_t at = observed->span_count; at--;) {
        const struct observer_open_span *span = &observed->spans[at];
        if (span != blamed && span->span.is_queued) {
            queued++;
        } else if (span != blamed && listed < 3) {
            append(&text, must_format(listed++ ? ", " : ". Also open: "));
            append(&text, span->kind == MEMTALLY_EVENT_PHASE
                              ? must_format("\"%s\"", span->name)
                              : activity(span->kind, span->name, span->span.executions));
        }
    }
    if (listed + queued + 1 < observed->span_count) {
        append(&text, must_format(" and %zu more", observed->span_count - listed - queued - 1));
    }
    if (queued) {
        append(&text, must_format(". Queued behind it: %zu %s", queued,
                                  queued == 1 ? "execution" : "executions"));
    }
    return text;
}

/* The queue may also hold events that were taken over from the previous run. */
static bool is_own(const struct observer_snapshot *observed, const struct memtally_event *event)
{
    return event->process_id == observed->ending.process_id;
}

char *models_phrase_last_failure(const struct observer_snapshot *observed)
{
    const struct memtally_event *last = NULL;
    for (size_t at = 0; at < observed->event_count; at++) {
        const struct memtally_event *event = &observed->events[at].event;
        if (!event->success && is_own(observed, event) && event->kind <= MEMTALLY_EVENT_EXECUTE) {
            last = event;
        }
    }
    if (!last) {
        return NULL;
    }
    char *text = must_format("The last failure came while ");
    append(&text, activity(last->kind, last->name, last->executions));
    /* Later lines are mostly a stack trace, which the JSON has. */
    int length = (int)strcspn(last->error_message, "\r\n");
    append(&text, must_format("%s%s%s%.*s", *last->error_type ? ": " : "", last->error_type,
                              length ? ": " : ".", length, last->error_message));
    return text;
}

char *models_phrase_pressure(const struct observer_snapshot *observed)
{
    uint64_t count = 0;
    uint64_t least = FORMAT_UNKNOWN;
    for (size_t at = 0; at < observed->event_count; at++) {
        const struct memtally_event *event = &observed->events[at].event;
        if (event->reason == MEMTALLY_REASON_PRESSURE && is_own(observed, event)) {
            uint64_t before = (uint64_t)event->before.remaining_bytes;
            uint64_t after = (uint64_t)event->after.remaining_bytes;
            count += (uint64_t)event->count;
            least = before < least ? before : least;
            least = after < least ? after : least;
        }
    }
    return count ? must_format("%" PRIu64 " span%s ran under memory pressure, with as little as %s "
                               "remaining.",
                               count, count == 1 ? "" : "s", SIZE(least))
                 : NULL;
}

char *models_phrase_pool(const struct observer_model *model)
{
    const struct observer_counts *counts = &model->counts;
    if (counts->pool_growth_bytes < LEAST_POOL_GROWTH) {
        return NULL;
    }
    return must_format("Execution %" PRId64 " of %s grew its arena most, by %s.",
                       counts->pool_growth_execution, model->name, SIZE(counts->pool_growth_bytes));
}
