/*
 * Several handles may wrap the same memory, or parts of it: one NumPy array, say, put on a device
 * whole and also sharded. So memory is cut into stretches that the same handles cover, a row each.
 */
#include "capture/pjrt/shared.h"
#include "record/ranges.h"

/* A stretch's value: its ledger, whether it is a loan, and how many handles cover it. */
enum { LEDGER_MASK = 0xFF, IS_LOAN = 1 << 8, ONE_HANDLE = 1 << 9 };

static struct {
    /*
     * A map, whose keys are ranges of one byte. A handle gives the start of its memory, and the
     * next byte the end; or 0 if it has no row; or CAPTURE_NO_ADDRESS plus its row's ledger.
     */
    struct ranges handles;
    struct ranges stretches;
} *claims;

bool claims_start(void)
{
    return claims || (claims = capture_allocate_state(sizeof *claims));
}

static struct range *look_up(const struct ranges *map, uintptr_t key)
{
    return ranges_find(map, key, key + 1);
}

static bool put(struct record *record, uintptr_t key, uint64_t value)
{
    return ranges_add(&claims->handles, record, key, key + 1, value);
}

static uint64_t take(uintptr_t key)
{
    struct range *entry = look_up(&claims->handles, key);
    uint64_t value = entry ? entry->value : 0;
    if (entry) {
        ranges_remove(&claims->handles, entry);
    }
    return value;
}

bool claims_has(const void *handle)
{
    return look_up(&claims->handles, (uintptr_t)handle);
}

static struct range *first_stretch_in(uintptr_t start, uintptr_t end)
{
    struct range *first = NULL;
    for (struct range *found;
         start < end && (found = ranges_find(&claims->stretches, start, end));) {
        first = found;
        end = found->start;
    }
    return first;
}

/* Both parts keep the dtype; the shape fits neither. */
static void cut_at(struct record *record, uintptr_t address)
{
    struct range *stretch = look_up(&claims->stretches, address);
    if (!stretch || stretch->start == address || stretch->value & IS_LOAN) {
        return;
    }
    struct range whole = *stretch;
    stretch->end = address;
    ranges_add(&claims->stretches, record, address, whole.end, whole.value);
    struct format_slot *slot = record_find(record, whole.value & LEDGER_MASK, whole.start);
    if (slot) {
        struct record_buffer part = record_buffer_of(slot);
        const struct format_node *type = record_node(record, part.shape);
        part.shape = type ? record_shape(record, type->refs[FORMAT_SHAPE_DTYPE], NULL, 0) : 0;
        part.bytes = address - whole.start;
        record_replace(record, slot, &part);
        part.address = address;
        part.bytes = whole.end - address;
        record_track(record, &part);
    }
}

static void cover(struct record *record, struct record_buffer row)
{
    uintptr_t end = row.address + row.bytes;
    cut_at(record, row.address);
    cut_at(record, end);
    while (row.address < end) {
        struct range *next = first_stretch_in(row.address, end);
        uintptr_t gap_end = next ? next->start : end;
        if (row.address < gap_end &&
            ranges_add(&claims->stretches, record, row.address, gap_end, ONE_HANDLE + row.ledger)) {
            row.bytes = gap_end - row.address;
            record_track(record, &row);
        }
        if (next) {
            next->value += ONE_HANDLE;
        }
        row.address = next ? next->end : end;
    }
}

static void uncover(struct record *record, uintptr_t start, uintptr_t end)
{
    for (struct range *stretch; (stretch = first_stretch_in(start, end));) {
        start = stretch->end;
        stretch->value -= ONE_HANDLE;
        if (stretch->value <= LEDGER_MASK) {
            record_untrack(record, (unsigned)stretch->value, stretch->start);
            ranges_remove(&claims->stretches, stretch);
        }
    }
}

static bool is_counted_elsewhere(const struct record *record, uint64_t address)
{
    for (unsigned at = 0; at < record->ledger_count; at++) {
        if (record->ledgers[at].sum == RECORD_SUM_ARRAYS && record_find(record, at, address)) {
            return !look_up(&claims->stretches, address);
        }
    }
    return false;
}

void claims_add(struct record *record, const void *handle, struct record_buffer row)
{
    uintptr_t key = (uintptr_t)handle;
    claims_drop(record, handle);
    if (!row.bytes || (row.address && is_counted_elsewhere(record, row.address))) {
        put(record, key, 0);
    } else if (row.address) {
        if (put(record, key + 1, row.address + row.bytes) && put(record, key, row.address)) {
            cover(record, row);
        }
    } else if (put(record, key, CAPTURE_NO_ADDRESS | row.ledger)) {
        row.address = CAPTURE_NO_ADDRESS | key;
        record_track(record, &row);
    }
}

void claims_locate(struct record *record, const void *handle, uintptr_t address)
{
    uintptr_t key = (uintptr_t)handle;
    struct range *entry = look_up(&claims->handles, key);
    struct format_slot *slot =
        address && entry && entry->value & CAPTURE_NO_ADDRESS
            ? record_find(record, entry->value & LEDGER_MASK, CAPTURE_NO_ADDRESS | key)
            : NULL;
    if (!slot) {
        return;
    }
    struct record_buffer row = record_buffer_of(slot);
    uintptr_t end = (row.address = address) + row.bytes;
    if (ranges_find(&claims->stretches, address, end) || is_counted_elsewhere(record, address)) {
        claims_add(record, handle, row);
    } else if (put(record, key + 1, end) &&
               ranges_add(&claims->stretches, record, address, end, ONE_HANDLE + row.ledger)) {
        entry->value = address;
        record_move(record, slot, address);
    }
}

void claims_drop(struct record *record, const void *handle)
{
    uintptr_t key = (uintptr_t)handle;
    uint64_t start = take(key);
    if (start & CAPTURE_NO_ADDRESS) {
        record_untrack(record, start & LEDGER_MASK, CAPTURE_NO_ADDRESS | key);
    } else if (start) {
        uncover(record, start, take(key + 1));
    }
}

void claims_lend(struct record *record, uintptr_t start, uintptr_t end)
{
    if (start < end && !ranges_find(&claims->stretches, start, end)) {
        ranges_add(&claims->stretches, record, start, end, IS_LOAN);
    }
}

static struct range *loan_at(uintptr_t address)
{
    struct range *stretch = look_up(&claims->stretches, address);
    return stretch && stretch->value & IS_LOAN ? stretch : NULL;
}

bool claims_is_lent(uintptr_t address)
{
    return loan_at(address);
}

bool claims_cover_loan(uintptr_t address)
{
    const struct range *loan = loan_at(address);
    return loan && loan->value >= ONE_HANDLE;
}

void claims_end_loan(uintptr_t address)
{
    struct range *loan = loan_at(address);
    if (loan) {
        ranges_remove(&claims->stretches, loan);
    }
}
