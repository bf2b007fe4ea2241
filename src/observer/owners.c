#include "observer/owners.h"

#include "observer/join.h"
#include "observer/observer.h"

enum {
    /* In `y = model(x)`, the last output is still alive as the next is made. */
    IN_USE_EXECUTIONS = 2,
    MOST_OPEN_SPANS = 16,
    FIRST_CAPACITY = 1024,
    /* These two keep the cost of audits in proportion to the program's own allocations. */
    SLOTS_PER_STRETCH = 4,
    SLOTS_PER_EVENT = 4,
    FREE_SLOTS = 1 << 20,
};

/* Consecutive events of the record, within one execution. */
struct owners_stretch {
    uint64_t after_event;
    uint64_t last_event;
    struct observer_cell *load;
    /* The cell may have been reused. */
    uint64_t load_key;
    int64_t execution;
    /* Another thread was executing another load, so the events may be either's. */
    bool is_contested;
    bool has_survivors;
};

struct audit {
    struct observer *observer;
    uint64_t contested_bytes;
};

static size_t slot_count(const struct observer *observer)
{
    return observer->record->slot_bytes / sizeof(struct format_slot);
}

/* NULL once it has been unloaded. */
static struct load_state *owner_of(const struct owners_stretch *stretch)
{
    return cell_key(stretch->load) == stretch->load_key ? &cell_state(stretch->load)->load : NULL;
}

static struct owners_stretch *stretch_of(const struct owners_log *log, uint64_t event)
{
    size_t low = 0;
    for (size_t high = event > log->stretches->after_event ? log->count : 0; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (log->stretches[middle].after_event < event) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low && event <= log->stretches[low - 1].last_event ? &log->stretches[low - 1] : NULL;
}

static void audit_slot(struct format_slot *slot, void *context)
{
    struct audit *audit = context;
    struct owners_stretch *stretch = stretch_of(&audit->observer->owners, slot->born);
    struct load_state *owner = stretch ? owner_of(stretch) : NULL;
    if (!owner || audit->observer->record->ledgers[slot->ledger].sum == RECORD_SUM_NONE) {
        return;
    }
    stretch->has_survivors = true;
    if (stretch->execution <= owner->finished_executions - IN_USE_EXECUTIONS) {
        *(stretch->is_contested ? &audit->contested_bytes : &owner->share.kept_bytes) +=
            slot->bytes;
    }
}

/* Sums the loads' bytes, and drops the stretches that have none. Returns the contested bytes. */
static uint64_t audit_slots(struct observer *observer)
{
    struct owners_log *log = &observer->owners;
    struct audit audit = {observer};
    for (size_t at = 0; at < log->count; at++) {
        struct load_state *owner = owner_of(&log->stretches[at]);
        log->stretches[at].has_survivors = false;
        if (owner) {
            owner->share.kept_bytes = 0;
        }
    }
    if (log->count) {
        record_each_slot(observer->record, false, audit_slot, &audit);
    }
    size_t kept = 0;
    for (size_t at = 0; at < log->count; at++) {
        if (log->stretches[at].has_survivors) {
            log->stretches[kept++] = log->stretches[at];
        }
    }
    log->count = kept;
    return audit.contested_bytes;
}

static void release_log(const struct owners_log *log)
{
    if (log->stretches) {
        record_release(log->stretches, log->capacity * sizeof *log->stretches);
    }
}

static bool make_room(struct observer *observer)
{
    struct owners_log *log = &observer->owners;
    audit_slots(observer);
    size_t capacity = log->capacity ? log->capacity : FIRST_CAPACITY;
    while (capacity < 2 * log->count || capacity < slot_count(observer) / SLOTS_PER_STRETCH) {
        capacity *= 2;
    }
    if (capacity == log->capacity) {
        return true;
    }
    struct owners_stretch *grown = record_allocate(observer->record, capacity * sizeof *grown);
    if (!grown) {
        return false;
    }
    if (log->count) {
        memcpy(grown, log->stretches, log->count * sizeof *grown);
    }
    release_log(log);
    log->stretches = grown;
    log->capacity = capacity;
    return true;
}

/* Marks the loads that other threads are executing. On one thread, the newest span is inside. */
static bool mark_rivals(struct observer_cell *execution)
{
    const struct span_state *own = &cell_state(execution)->span;
    bool found = false;
    struct observer_cell *cell = own->older;
    for (unsigned at = 0; cell && at < MOST_OPEN_SPANS; at++) {
        const struct span_state *other = &cell_state(cell)->span;
        if (other->load && other->load != own->load && other->thread != own->thread) {
            cell_state(other->load)->load.share.has_rival = found = true;
        }
        cell = other->older;
    }
    return found;
}

void owners_note_events(struct observer *observer, uint64_t after_event)
{
    struct owners_log *log = &observer->owners;
    struct observer_cell *cell = observer->newest_span;
    for (unsigned at = 0; cell && cell->kind == MEMTALLY_EVENT_PHASE && at < MOST_OPEN_SPANS;
         at++) {
        cell = cell_state(cell)->span.older;
    }
    if (!cell || cell->kind != MEMTALLY_EVENT_EXECUTE ||
        cell->span.executions <= WARM_UP_EXECUTIONS) {
        return;
    }
    struct observer_cell *load = cell_state(cell)->span.load;
    struct owners_share *share = &cell_state(load)->load.share;
    bool is_contested = mark_rivals(cell);
    share->has_stretches = true;
    share->has_rival |= is_contested;
    log->has_failed = log->has_failed || (log->count == log->capacity && !make_room(observer));
    if (!log->has_failed) {
        log->stretches[log->count++] =
            (struct owners_stretch){after_event,    observer->record->commit, load,
                                    cell_key(load), cell->span.executions,    is_contested};
    }
}

int64_t owners_bytes_per_execution(struct observer *observer, struct observer_cell *load)
{
    struct owners_log *log = &observer->owners;
    struct owners_share *share = &cell_state(load)->load.share;
    int64_t counted =
        cell_state(load)->load.finished_executions - WARM_UP_EXECUTIONS - IN_USE_EXECUTIONS;
    if (counted <= 0 || log->has_failed) {
        return MEMTALLY_UNKNOWN;
    }
    if (counted >= share->next_audit &&
        log->audited_slots < FREE_SLOTS + SLOTS_PER_EVENT * observer->record->commit) {
        log->audited_slots += slot_count(observer);
        uint64_t contested_bytes = audit_slots(observer);
        bool is_in_doubt = share->has_rival && contested_bytes > share->kept_bytes / 16;
        share->bytes_per_execution =
            is_in_doubt ? MEMTALLY_UNKNOWN : (int64_t)(share->kept_bytes / (uint64_t)counted);
        share->next_audit = counted + counted / 8 + 1;
    }
    return share->bytes_per_execution;
}

void observer_leave_record(struct record *record)
{
    if (record->observer) {
        release_log(&record->observer->owners);
    }
}
