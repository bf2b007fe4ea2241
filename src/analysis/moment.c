/* Which event a report lists. */
#include <signal.h>

#include "analysis/internal.h"
#include "watch/parts.h"

/* A process that goes on for longer, or allocates more, has survived its failure. */
#define UNWINDING_NS (UINT64_C(30) * 1000 * 1000 * 1000)
enum { UNWINDING_ALLOCATIONS = 1000, LEAST_FREED_BYTES = 8 << 20 };

static enum format_mark_kind end_mark(const struct analysis_process *process)
{
    bool has_finished = process->file->record.marks[FORMAT_MARK_EXIT].event;
    return has_finished && process->end.how != ANALYSIS_SIGNAL ? FORMAT_MARK_EXIT : READER_LATEST;
}

static uint64_t array_bytes_since(const struct reader_record *record,
                                  const struct reader_list *list, uint64_t event)
{
    uint64_t bytes = 0;
    for (size_t at = 0; at < list->count; at++) {
        const struct reader_buffer *buffer = &list->buffers[at];
        if (buffer->born > event && record->ledgers[buffer->ledger].kind == FORMAT_KIND_ARRAY) {
            bytes += buffer->bytes;
        }
    }
    return bytes;
}

static bool may_be_fatal(const struct analysis_process *process)
{
    const struct format_mark *marks = process->file->record.marks;
    const struct format_mark *failure = &marks[FORMAT_MARK_FAILURE];
    uint64_t end_ns = marks[FORMAT_MARK_EXIT].event ? marks[FORMAT_MARK_EXIT].monotonic_ns
                                                    : process->end.monotonic_ns;
    return failure->event && analysis_ended_badly(&process->end) &&
           !(process->file->record.flags & FORMAT_UNRELATED_ERROR) &&
           (end_ns == FORMAT_UNKNOWN || end_ns < failure->monotonic_ns + UNWINDING_NS);
}

static bool only_unwound(const struct analysis_process *process, const struct reader_list *failure,
                         const struct reader_list *end)
{
    if (end->event < failure->event) {
        return true;
    }
    /* Each event adds or removes one buffer, so the change in their number splits the events. */
    uint64_t events = end->event - failure->event + end->count;
    uint64_t allocations = events > failure->count ? (events - failure->count) / 2 : 0;
    /* No runtime answers a failure with SIGKILL, so then any new buffer is a sign of life. */
    if (allocations > (process->end.signal == SIGKILL ? 0 : UNWINDING_ALLOCATIONS)) {
        return false;
    }
    const struct reader_record *record = &process->file->record;
    return array_bytes_since(record, end, failure->event) <=
           array_bytes_since(record, failure, 0) / 10;
}

static bool is_failure_fatal(const struct analysis_process *process)
{
    if (!may_be_fatal(process)) {
        return false;
    }
    struct reader_list failure = {0};
    struct reader_list end = {0};
    bool fatal = reader_file_list(process->file, FORMAT_MARK_FAILURE, &failure) &&
                 reader_file_list(process->file, end_mark(process), &end) &&
                 only_unwound(process, &failure, &end);
    reader_list_free(&failure);
    reader_list_free(&end);
    return fatal;
}

enum format_mark_kind moment_peak_mark(const struct analysis_process *process)
{
    return process->file->record.marks[FORMAT_MARK_ARRAY_PEAK].event ? FORMAT_MARK_ARRAY_PEAK
                                                                     : FORMAT_MARK_BLOCK_PEAK;
}

uint64_t moment_freed_since_peak(const struct analysis_process *process, enum format_mark_kind mark)
{
    const struct reader_record *record = &process->file->record;
    if (process->at != ANALYSIS_AT_END || process->end.how == ANALYSIS_RUNNING ||
        process->list.partial || record->marks[mark].event >= process->list.event) {
        return 0;
    }
    uint64_t peak = record->marks[mark].event ? record->marks[mark].bytes : 0;
    uint64_t freed = peak;
    uint64_t lasting = 0;
    for (unsigned at = 0; at < record->ledger_count; at++) {
        if (reader_sum_of(&record->ledgers[at]) == mark) {
            uint64_t bytes = process->list.totals[at].bytes;
            freed = bytes_over(freed, bytes);
            /* Imports reserve address space that would dwarf any leak. */
            lasting += record->ledgers[at].kind == FORMAT_KIND_MAPPING ? 0 : bytes;
        }
    }
    return freed >= LEAST_FREED_BYTES && freed > lasting ? freed : 0;
}

bool moment_list(struct analysis_process *process, enum analysis_moment wanted)
{
    const struct format_mark *marks = process->file->record.marks;
    process->failure.fatal = is_failure_fatal(process);
    process->at = ANALYSIS_AT_END;
    process->mark = end_mark(process);
    if (wanted == ANALYSIS_AT_PEAK) {
        process->at = wanted;
        process->mark = moment_peak_mark(process);
        if (!marks[process->mark].event) {
            process->mark = end_mark(process);
        }
    } else if (wanted == ANALYSIS_AT_FAILURE
                   ? marks[FORMAT_MARK_FAILURE].event != 0
                   : wanted != ANALYSIS_AT_END && process->failure.fatal) {
        process->at = ANALYSIS_AT_FAILURE;
        process->mark = FORMAT_MARK_FAILURE;
    }
    return reader_file_list(process->file, process->mark, &process->list);
}
