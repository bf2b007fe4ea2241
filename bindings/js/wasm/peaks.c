/*
 * WebGPU says that an allocation failed only later, when it has already raised the peaks. A short
 * history of their rises is enough to work out what they would have been.
 */
#include "exports.h"

enum { HISTORY = 4096 };

static struct rise {
    const struct record_keeper *peak;
    uint64_t event;
    uint64_t from_bytes;
} rises[HISTORY];
static uint64_t rise_count;

/* "host" and the pools have peaks of their own, but no part in this one. */
static struct record_keeper *sum_peak(void)
{
    return &the_record()->marks[FORMAT_MARK_ARRAY_PEAK];
}

struct peaks_before peaks_now(int ledger)
{
    return (struct peaks_before){the_record()->ledgers[ledger].peak.bytes, sum_peak()->bytes};
}

static void note_rise(const struct record_keeper *peak, uint64_t from_bytes)
{
    if (peak->bytes > from_bytes) {
        rises[rise_count++ % HISTORY] = (struct rise){peak, peak->event, from_bytes};
    }
}

void peaks_note(int ledger, struct peaks_before before)
{
    note_rise(&the_record()->ledgers[ledger].peak, before.ledger_bytes);
    note_rise(sum_peak(), before.sum_bytes);
}

static uint64_t lowered(uint64_t bytes, uint64_t by, uint64_t floor)
{
    return bytes > floor && bytes - floor > by ? bytes - by : floor;
}

/* Each height reached while the slot lived comes down by its bytes, but not below the one before.
 */
static uint64_t lower_peak(struct record_keeper *peak, const struct format_slot *slot,
                           uint64_t live_bytes)
{
    const struct rise *first = NULL;
    const struct rise *previous = NULL;
    for (uint64_t at = rise_count > HISTORY ? rise_count - HISTORY : 0; at < rise_count; at++) {
        struct rise *rise = &rises[at % HISTORY];
        if (rise->peak != peak || rise->event < slot->born) {
            continue;
        }
        if (!first) {
            first = rise;
        } else if (previous->event < slot->died) {
            rise->from_bytes = lowered(rise->from_bytes, slot->bytes, first->from_bytes);
        }
        previous = rise;
    }
    if (first && peak->event < slot->died) {
        uint64_t floor = first->from_bytes > live_bytes ? first->from_bytes : live_bytes;
        peak->bytes = lowered(peak->bytes, slot->bytes, floor);
    }
    return peak->bytes;
}

void peaks_retract(struct format_slot *slot)
{
    struct record *record = the_record();
    struct record_ledger *ledger = &record->ledgers[slot->ledger];
    if (!slot->born) {
        return;
    }
    record->header->ledgers[slot->ledger].peak[ledger->peak.copy].bytes =
        lower_peak(&ledger->peak, slot, ledger->live_bytes);
    if (ledger->sum == RECORD_SUM_ARRAYS) {
        struct record_sum *sum = &record->sums[RECORD_SUM_ARRAYS];
        uint64_t bytes = lower_peak(sum_peak(), slot, sum->bytes);
        record->header->marks[FORMAT_MARK_ARRAY_PEAK][sum_peak()->copy].bytes = bytes;
        sum->high_water = sum->high_water < bytes ? sum->high_water : bytes;
    }
    /* No list shows a slot that was never born. */
    slot->born = 0;
}
