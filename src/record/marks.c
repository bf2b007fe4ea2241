/* Events that change no buffer, but pin the list of those alive. */
#include <errno.h>

#include "os/limits.h"
#include "record/internal.h"

/* A limit may have been set a moment ago, so that no supervisor has seen it. */
static void note_own_limit(struct format_mark *mark)
{
    struct os_remaining own = {.bytes = FORMAT_UNKNOWN, .limit_bytes = FORMAT_UNKNOWN};
    os_add_process_limits(&own);
    mark->limit_kind = own.kind;
    mark->limit_bytes = own.limit_bytes;
    mark->remaining_bytes = own.bytes;
}

static void mark_now(struct record *record, enum format_mark_kind kind,
                     const struct record_buffer *request)
{
    int saved_errno = errno;
    struct record_keeper *keeper = &record->marks[kind];
    struct format_mark *mark = &record->header->marks[kind][keeper->copy ^= 1];
    uint64_t event = record->commit + 1;
    stamp(&mark->event, event);
    mark->monotonic_ns = os_monotonic_ns();
    mark->resident = os_resident();
    if (request) {
        mark->bytes = request->bytes;
        mark->site = request->site;
        mark->shape = request->shape;
        mark->ledger = request->ledger;
        mark->pool = record->header->ledgers[request->ledger].pool;
        note_own_limit(mark);
    }
    commit(record, event);
    keeper_move(record, keeper, event);
    errno = saved_errno;
}

void record_mark_failure(struct record *record, const struct record_buffer *request)
{
    record->header->ledgers[request->ledger].failures++;
    mark_now(record, FORMAT_MARK_FAILURE, request);
}

void record_mark_exit(struct record *record)
{
    if (!record->marks[FORMAT_MARK_EXIT].event) {
        for (unsigned at = 0; at < record->ledger_count; at++) {
            record->header->ledgers[at].exit_bytes = record->ledgers[at].live_bytes;
            record->header->ledgers[at].exit_count = record->ledgers[at].live_count;
        }
        mark_now(record, FORMAT_MARK_EXIT, NULL);
    }
}
