/* The supply of slots, and which dead ones must wait before they are reused. */
#include "record/internal.h"

RECORD_RARE bool slots_grow(struct record *record)
{
    size_t bytes = (record->slot_bytes / 4 / FORMAT_BLOCK_BYTES + 1) * FORMAT_BLOCK_BYTES;
    struct format_slot *slots = record_add_section(record, FORMAT_SECTION_SLOTS, bytes);
    if (!slots) {
        return false;
    }
    record->slot_bytes += bytes;
    record->unused_slots = slots;
    record->unused_slots_end = slots + bytes / sizeof *slots;
    return true;
}

static bool sees(const struct record_keeper *keeper, const struct format_slot *slot)
{
    return slot_born(slot) <= keeper->event && keeper->event < slot_died(slot);
}

static struct record_keeper *keeper_of(struct record *record, const struct format_slot *slot)
{
    for (unsigned mark = 0; mark < FORMAT_MARK_COUNT; mark++) {
        if (sees(&record->marks[mark], slot)) {
            return &record->marks[mark];
        }
    }
    if (sees(&record->window.peak, slot)) {
        return &record->window.peak;
    }
    struct record_keeper *peak = &record->ledgers[slot->ledger].peak;
    return sees(peak, slot) ? peak : NULL;
}

RECORD_RARE void slot_retire(struct record *record, struct format_slot *slot)
{
    struct record_keeper *keeper = keeper_of(record, slot);
    slot_push(keeper ? &keeper->kept : &record->free_slots, slot);
}

/* A mark never returns to a slot that it has left, so each slot is passed on a few times at most.
 */
void keeper_move(struct record *record, struct record_keeper *keeper, uint64_t event)
{
    struct format_slot *slot = keeper->kept;
    keeper->kept = NULL;
    keeper->event = record->newest_mark = event;
    while (slot) {
        struct format_slot *next = slot_next(slot);
        slot_retire(record, slot);
        slot = next;
    }
}

static void each_kept(const struct record_keeper *keeper,
                      void (*visit)(struct format_slot *, void *), void *context)
{
    for (struct format_slot *slot = keeper->kept; slot; slot = slot_next(slot)) {
        visit(slot, context);
    }
}

void record_each_slot(const struct record *record, bool with_kept,
                      void (*visit)(struct format_slot *slot, void *context), void *context)
{
    for (unsigned number = 0; number < record->segment_count; number++) {
        const struct record_segment *segment = &record->segments[number];
        if (segment->type != FORMAT_SECTION_SLOTS) {
            continue;
        }
        struct format_slot *slot = segment->memory;
        struct format_slot *end = slot + segment->bytes / sizeof *slot;
        if (end == record->unused_slots_end) {
            end = record->unused_slots;
        }
        for (; slot < end; slot++) {
            if (slot_died(slot) == FORMAT_NEVER) {
                visit(slot, context);
            }
        }
    }
    for (unsigned mark = 0; with_kept && mark < FORMAT_MARK_COUNT; mark++) {
        each_kept(&record->marks[mark], visit, context);
    }
    for (unsigned ledger = 0; with_kept && ledger < record->ledger_count; ledger++) {
        each_kept(&record->ledgers[ledger].peak, visit, context);
    }
    if (with_kept) {
        each_kept(&record->window.peak, visit, context);
    }
}
