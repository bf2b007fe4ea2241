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
    return bytes - record->window.wrapping_bytes;
}

/* The device of an array whose address can be compared with others, or else "". */
static const char *device_of(const struct record *record, const struct format_slot *slot)
{
    uint64_t end = slot->address + slot->bytes;
    return is_array_ledger(record, slot->ledger) && end == (uintptr_t)end &&
                   format_is_real_range(slot->address, slot->bytes)
               ? record->header->ledgers[slot->ledger].device
               : "";
}

static struct range *host_array_under(struct record *record, const struct format_slot *slot)
{
    return ranges_find(&record->window.host_arrays, (uintptr_t)slot->address,
                       (uintptr_t)(slot->address + slot->bytes));
}

static void index_if_on_host(struct format_slot *slot, void *context)
{
    struct record *record = context;
    if (strcmp(device_of(record, slot), "host") != 0) {
        return;
    }
    for (struct range *ended; (ended = host_array_under(record, slot));) {
        ranges_remove(&record->window.host_arrays, ended);
    }
    ranges_add(&record->window.host_arrays, record, (uintptr_t)slot->address,
               (uintptr_t)(slot->address + slot->bytes), slot->ledger);
}

static bool wraps_host_array(struct record *record, const struct format_slot *slot)
{
    const struct range *range =
        format_is_cpu(device_of(record, slot)) ? host_array_under(record, slot) : NULL;
    const struct format_slot *owner =
        range ? record_find(record, (unsigned)range->value, range->start) : NULL;
    return owner && owner->address <= slot->address &&
           slot->address + slot->bytes <= owner->address + owner->bytes;
}

/* A wrapper keeps the `host` array alive, so that one stands for the bytes of both. */
static void discount_if_wrapping(struct format_slot *slot, void *context)
{
    struct record *record = context;
    if (wraps_host_array(record, slot)) {
        slot->flags |= FORMAT_SLOT_WRAPS_HOST_ARRAY;
        record->window.wrapping_bytes += slot->bytes;
        /* Sends its end down the slow path. */
        record->newest_mark = record->commit;
    } else if (slot->flags & FORMAT_SLOT_WRAPS_HOST_ARRAY) {
        slot->flags &= (uint8_t)~FORMAT_SLOT_WRAPS_HOST_ARRAY;
    }
}

RECORD_RARE void window_note_end(struct record *record, const struct format_slot *slot)
{
    if (record->window.open && slot->flags & FORMAT_SLOT_WRAPS_HOST_ARRAY) {
        record->window.wrapping_bytes -= slot->bytes;
    }
}

void window_note_start(struct record *record, struct format_slot *slot)
{
    index_if_on_host(slot, record);
    discount_if_wrapping(slot, record);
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
    record_each_slot(record, false, index_if_on_host, record);
    record_each_slot(record, false, discount_if_wrapping, record);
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
    record->window.wrapping_bytes = 0;
    ranges_clear(&record->window.host_arrays);
}

bool record_window_holds(const struct record *record, const struct format_slot *slot, bool at_peak)
{
    uint64_t event = at_peak ? record->window.peak.event : record->commit;
    return is_array_ledger(record, slot->ledger) && slot_born(slot) > record->window.start_event &&
           slot_born(slot) <= event && event < slot_died(slot) &&
           !(slot->flags & FORMAT_SLOT_WRAPS_HOST_ARRAY);
}
