/* Several handles may wrap the same memory: one NumPy array, say, put on a device twice. */
#include "capture/pjrt/shared.h"
#include "capture/ranges.h"

enum { LEDGER_BITS = 8, ONE_HANDLE = 1 << LEDGER_BITS };

/* Both are maps, whose keys are ranges of one byte. */
static struct {
    /* To the row's address, or to 0 if another hook counts it. */
    struct ranges handles;
    /* To the number of handles times ONE_HANDLE, plus the ledger. */
    struct ranges rows;
} *claims;

bool claims_start(void)
{
    return claims || (claims = capture_allocate_state(sizeof *claims));
}

static struct range *look_up(const struct ranges *map, uintptr_t key)
{
    return ranges_find(map, key, key + 1);
}

bool claims_has(const void *handle)
{
    return look_up(&claims->handles, (uintptr_t)handle);
}

static bool is_counted_elsewhere(const struct record *record, uint64_t address)
{
    for (unsigned at = 0; !(address & CAPTURE_NO_ADDRESS) && at < record->ledger_count; at++) {
        if (record->ledgers[at].sum == RECORD_SUM_ARRAYS && record_find(record, at, address)) {
            return true;
        }
    }
    return false;
}

static void join_row(struct record *record, struct range *row, struct record_buffer buffer)
{
    row->value += ONE_HANDLE;
    buffer.ledger = (uint8_t)row->value;
    const struct format_slot *slot = record_find(record, buffer.ledger, buffer.address);
    if (!slot || slot->bytes < buffer.bytes) {
        record_track(record, &buffer);
    }
}

void claims_add(struct record *record, const void *handle, const struct record_buffer *buffer)
{
    claims_drop(record, handle);
    uint64_t address = buffer->address;
    struct range *row = look_up(&claims->rows, address);
    bool is_ours = row || (buffer->bytes && !is_counted_elsewhere(record, address));
    if (!ranges_add(&claims->handles, record, (uintptr_t)handle, (uintptr_t)handle + 1,
                    is_ours ? address : 0)) {
        return;
    }
    if (row) {
        join_row(record, row, *buffer);
    } else if (is_ours && ranges_add(&claims->rows, record, address, address + 1,
                                     ONE_HANDLE + buffer->ledger)) {
        record_track(record, buffer);
    }
}

void claims_drop(struct record *record, const void *handle)
{
    struct range *claim = look_up(&claims->handles, (uintptr_t)handle);
    if (!claim) {
        return;
    }
    struct range *row = look_up(&claims->rows, claim->value);
    ranges_remove(&claims->handles, claim);
    if (!row) {
        return;
    }
    uint8_t ledger = (uint8_t)row->value;
    if ((row->value -= ONE_HANDLE) < ONE_HANDLE) {
        record_untrack(record, ledger, row->start);
        ranges_remove(&claims->rows, row);
    }
}
