#include "observer/ending.h"

#include <string.h>

#include "observer/figures.h"
#include "support/hash.h"

static uint64_t id_from_identity(const struct format_identity *identity)
{
    uint64_t id = hash_word(hash_word(identity->pid, identity->wall_ns), identity->monotonic_ns);
    for (size_t at = 0; at < sizeof identity->boot_id; at++) {
        id = hash_word(id, (unsigned char)identity->boot_id[at]);
    }
    return id | 1;
}

const struct observer_open_span *ending_span_to_blame(const struct observer_snapshot *snapshot)
{
    const struct observer_open_span *first_in_queue = NULL;
    for (size_t at = snapshot->span_count; at--;) {
        if (snapshot->spans[at].span.is_queued) {
            first_in_queue = &snapshot->spans[at];
        } else if (snapshot->spans[at].kind != MEMTALLY_EVENT_PHASE) {
            return &snapshot->spans[at];
        }
    }
    if (first_in_queue) {
        return first_in_queue;
    }
    return snapshot->span_count ? &snapshot->spans[snapshot->span_count - 1] : NULL;
}

/* Under a small limit a process is always under pressure, so it must also have been nearly full. */
static bool was_nearly_full(const struct observer_header *observer,
                            const struct observer_labels *labels)
{
    return observer->read_ns && observer->remaining_bytes >= 0 &&
           observer->remaining_bytes < labels->pressure_bytes &&
           observer->remaining_bytes < observer->resident_bytes / 4;
}

struct memtally_event ending_of(const struct format_header *record,
                                const struct observer_header *observer,
                                const struct observer_labels *labels,
                                const struct observer_snapshot *snapshot)
{
    const struct format_identity *identity = &record->identity;
    uint64_t id = observer->version ? observer->process_id : id_from_identity(identity);
    struct memtally_event event = event_blank(id, identity->pid, labels);
    if (!observer->version) {
        memcpy(event.device_class, identity->device_class, sizeof event.device_class - 1);
    }
    event.kind = MEMTALLY_EVENT_END;
    event.reason = MEMTALLY_REASON_ENDING;
    event.should_log = true;
    event.success = record->state == FORMAT_STATE_CLOSED;
    event.ending = event.success ? MEMTALLY_ENDING_EXIT : MEMTALLY_ENDING_VANISHED;
    const struct format_mark *failures = record->marks[FORMAT_MARK_FAILURE];
    if (event.success && !failures[0].event && !failures[1].event) {
        event.oom = MEMTALLY_OOM_NO;
    } else if (!event.success && was_nearly_full(observer, labels)) {
        event.oom = MEMTALLY_OOM_LIKELY;
    }

    uint64_t last_seen_ns = identity->monotonic_ns;
    if (observer->read_ns) {
        last_seen_ns = observer->read_ns;
        event.after.remaining_bytes = observer->remaining_bytes;
        event.after.resident_bytes = observer->resident_bytes;
    }
    event.time_ns = (int64_t)(identity->wall_ns + last_seen_ns - identity->monotonic_ns);

    const struct observer_open_span *span = ending_span_to_blame(snapshot);
    if (span) {
        if (span->kind != MEMTALLY_EVENT_PHASE) {
            event_set_load(&event, &span->load);
        }
        event.open_kind = (uint8_t)span->kind;
        event.span = (int64_t)span->key;
        event.before = span->span.before;
        memcpy(event.name, span->name, sizeof event.name);
    }
    event_mask(&event, record);
    return event;
}
