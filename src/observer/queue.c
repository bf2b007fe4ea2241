/* The bounded queue of events. */
#include "observer/observer.h"

/* What goes first when the queue is full; within a rank, the oldest. */
enum rank { RANK_TAKEN, RANK_ROUTINE, RANK_PRESSURE, RANK_FINAL_COUNT, RANK_FAILURE };

static enum rank rank_of(const struct memtally_event *event)
{
    switch (event->reason) {
    case MEMTALLY_REASON_PRESSURE:
        return RANK_PRESSURE;
    case MEMTALLY_REASON_FINAL_COUNT:
        return RANK_FINAL_COUNT;
    case MEMTALLY_REASON_FAILURE:
    case MEMTALLY_REASON_OVERFLOW:
        return RANK_FAILURE;
    case MEMTALLY_REASON_ENDING:
        return event->success ? RANK_ROUTINE : RANK_FAILURE;
    default:
        return RANK_ROUTINE;
    }
}

static enum rank rank_now(const struct observer *observer, const struct queue_entry *entry)
{
    return entry->born <= observer->section->header.shipped ? RANK_TAKEN : entry->rank;
}

static unsigned find_victim(const struct observer *observer)
{
    unsigned victim = 0;
    uint64_t lowest = UINT64_MAX;
    for (unsigned at = 0; at < OBSERVER_QUEUE_SLOTS; at++) {
        const struct queue_entry *entry = &observer->entries[at];
        uint64_t worth = (uint64_t)rank_now(observer, entry) << 60 | entry->born;
        if (entry->born && worth < lowest) {
            lowest = worth;
            victim = at;
        }
    }
    return victim;
}

static void stage_loss(struct observer *observer, unsigned reason)
{
    struct observer_losses *copies = observer->section->header.losses;
    struct observer_losses *next = &copies[observer->losses_copy ^= 1];
    observer_stamp(observer, &next->stamp);
    memcpy(next->events, copies[!observer->losses_copy].events, sizeof next->events);
    next->events[reason]++;
}

void queue_stage(struct observer *observer, const struct memtally_event *event, uint64_t merge_key,
                 uint64_t merges_until_ns)
{
    struct observer_slot *slots = observer->section->queue;
    unsigned at = observer->spare_slot;
    if (observer->queue_length < OBSERVER_QUEUE_LENGTH) {
        observer->spare_slot = ++observer->queue_length;
    } else {
        uint64_t own_id = observer->section->header.process_id;
        unsigned victim = find_victim(observer);
        enum rank rank = rank_now(observer, &observer->entries[victim]);
        if (rank > rank_of(event)) {
            stage_loss(observer, observer_loss_reason(event, own_id));
            return;
        }
        unsigned reason = observer_loss_reason(&slots[victim].event, own_id);
        if (rank != RANK_TAKEN) {
            stage_loss(observer, reason);
        } else if (observer->entries[victim].rank != RANK_TAKEN &&
                   reason != MEMTALLY_REASON_OVERFLOW) {
            stage_loss(observer, OBSERVER_DROPPED_AFTER_SHIPPING);
        }
        observer_stamp(observer, &slots[victim].died);
        observer->entries[victim] = (struct queue_entry){0};
        observer->spare_slot = victim;
    }
    struct observer_slot *slot = &slots[at];
    observer_stamp(observer, &slot->born);
    atomic_store_explicit(&slot->died, FORMAT_NEVER, memory_order_relaxed);
    atomic_store_explicit(&slot->merges_until_ns, merges_until_ns, memory_order_relaxed);
    atomic_store_explicit(&slot->taken, false, memory_order_relaxed);
    slot->event = *event;
    observer->entries[at] = (struct queue_entry){
        .born = observer->commit + 1, .merge_key = merge_key, .rank = (uint8_t)rank_of(event)};
}

unsigned queue_backlog(const struct observer *observer)
{
    unsigned count = 0;
    for (unsigned at = 0; at <= observer->queue_length; at++) {
        count += rank_now(observer, &observer->entries[at]) != RANK_TAKEN;
    }
    return count;
}

void queue_tell_of_losses(struct observer *observer, struct memtally_event event, uint64_t count)
{
    event.kind = MEMTALLY_EVENT_LOSS;
    event.reason = MEMTALLY_REASON_OVERFLOW;
    event.success = event.should_log = true;
    event.count = (int64_t)count;
    queue_stage(observer, &event, 0, 0);
    observer_commit(observer);
}

static uint64_t count_lost(const struct observer *observer)
{
    return observer_count_lost(&observer->section->header.losses[observer->losses_copy]);
}

/* Whoever collects the events must learn that some are missing. Taking one has made room. */
static void tell_of_own_losses(struct observer *observer)
{
    struct observer_header *header = &observer->section->header;
    uint64_t lost = count_lost(observer);
    if (lost > header->told_losses) {
        struct memtally_event event = observer_new_event(observer);
        event.event_id = header->told_losses + 1;
        queue_tell_of_losses(observer, event, lost - header->told_losses);
        header->told_losses = lost;
    }
}

struct memtally_event *queue_find_mergeable(struct observer *observer, uint64_t merge_key,
                                            uint64_t now_ns)
{
    for (unsigned at = 0; at <= observer->queue_length; at++) {
        if (observer->entries[at].merge_key == merge_key) {
            struct observer_slot *slot = &observer->section->queue[at];
            if (now_ns < slot->merges_until_ns) {
                return &slot->event;
            }
            observer->entries[at].merge_key = 0;
        }
    }
    return NULL;
}

uint64_t queue_borrow(struct observer *observer, struct memtally_event *event)
{
    struct queue_entry *oldest = NULL;
    for (unsigned at = 0; at <= observer->queue_length; at++) {
        struct queue_entry *entry = &observer->entries[at];
        if (entry->rank != RANK_TAKEN && !entry->being_written &&
            (!oldest || entry->born < oldest->born)) {
            oldest = entry;
        }
    }
    if (!oldest) {
        return 0;
    }
    /* An id must stand for one content, so merging ends here. */
    struct observer_slot *slot = &observer->section->queue[oldest - observer->entries];
    oldest->merge_key = 0;
    oldest->being_written = true;
    slot->merges_until_ns = 0;
    *event = slot->event;
    return oldest->born;
}

void queue_settle(struct observer *observer, uint64_t ticket, bool taken)
{
    for (unsigned at = 0; at <= observer->queue_length; at++) {
        struct queue_entry *entry = &observer->entries[at];
        if (entry->born == ticket && entry->being_written) {
            entry->being_written = false;
            if (taken) {
                entry->rank = RANK_TAKEN;
                observer->section->queue[at].taken = true;
                tell_of_own_losses(observer);
            }
        }
    }
}

int memtally_next_event(struct memtally_event *event)
{
    int error = MEMTALLY_ERROR_ARGUMENT;
    struct observer *observer = event ? observer_lock(&error) : NULL;
    if (!observer) {
        return error;
    }
    uint64_t ticket = queue_borrow(observer, event);
    queue_settle(observer, ticket, true);
    observer_unlock(observer);
    return ticket != 0;
}

int64_t memtally_lost_events(void)
{
    int error;
    struct observer *observer = observer_lock(&error);
    if (!observer) {
        return error;
    }
    uint64_t lost = count_lost(observer);
    observer_unlock(observer);
    return (int64_t)lost;
}
