/* The longest spans that have ended, logged or not. */
#include "observer/observer.h"

static uint64_t length_of(const struct observer_past_span *span)
{
    return span->ended_ns - span->began_ns;
}

void history_add(struct observer *observer, const struct memtally_event *event, uint64_t began_ns)
{
    struct observer_past_span *history = observer->section->history;
    struct observer_past_span *span = &history[observer->history_place];
    atomic_store_explicit(&span->key, 0, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
    span->kind = event->kind;
    span->began_ns = began_ns;
    span->ended_ns = began_ns + (uint64_t)event->duration_ns;
    span->peak_array_bytes = event->peak_array_bytes;
    memcpy(span->name, event->name, sizeof span->name);
    atomic_store_explicit(&span->key, (uint64_t)event->span, memory_order_release);

    /* Unused places have no length, so they are taken first. */
    unsigned shortest = 0;
    for (unsigned at = 1; at < OBSERVER_HISTORY_LENGTH; at++) {
        shortest = length_of(&history[at]) < length_of(&history[shortest]) ? at : shortest;
    }
    observer->history_place = shortest;
    if (history[shortest].key) {
        observer->history_least_ns = length_of(&history[shortest]) + 1;
    }
}
