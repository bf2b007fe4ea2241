/* The window's peak. It costs the hot path nothing, since it sends events down the slow one. */
#include "record/internal.h"

static bool is_array_ledger(const struct record *record, unsigned ledger)
{
    return record->header->ledgers[ledger].kind == FORMAT_KIND_ARRAY;
}

static uint64_t array_bytes(const struct record *record)
{
    uint64_t bytes = 0;
    for (unsigned ledger = 0; ledger < record->ledger_count; ledger++) {
        bytes += is_array_ledger(record, ledger) ? record->ledgers[ledger].live_bytes : 0;
    }
    return bytes;
}

void window_note_growth(struct record *record)
{
    uint64_t bytes = array_bytes(record);
    if (bytes > record->window.peak.bytes) {
        record->window.peak.bytes = bytes;
        keeper_move(record, &record->window.peak, record->commit);
    }
}

void record_open_window(struct record *record)
{
    struct record_window *window = &record->window;
    record_close_window(record);
    window->open = true;
    window->start_event = record->commit;
    window->start_bytes = window->peak.bytes = array_bytes(record);
    for (unsigned ledger = 0; ledger < record->ledger_count; ledger++) {
        if (is_array_ledger(record, ledger)) {
            record->ledgers[ledger].largest_bytes = 0;
        }
    }
}

void record_close_window(struct record *record)
{
    /* No dead slot was alive at the latest event, and none at all at event 0. */
    keeper_move(record, &record->window.peak, record->commit);
    record->window.peak.event = 0;
    record->window.open = false;
}

bool record_window_holds(const struct record *record, const struct format_slot *slot, bool at_peak)
{
    uint64_t event = at_peak ? record->window.peak.event : record->commit;
    return is_array_ledger(record, slot->ledger) && slot_born(slot) > record->window.start_event &&
           slot_born(slot) <= event && event < slot_died(slot);
}
