/* Copies of the record, for `memtally report`. */
#include <stdio.h>
#include <stdlib.h>

#include "exports.h"

/* Copies then number a few hundred at most, however far memory grows. */
enum { LEAST_GROWTH_BYTES = 1 << 20, GROWTH_DIVISOR = 16 };

bool copy_is_outgrown(uint64_t ledger_bytes, int ledger)
{
    static uint64_t copied_bytes[FORMAT_MAX_LEDGERS];
    uint64_t before = copied_bytes[ledger];
    bool outgrown = ledger_bytes >= before + before / GROWTH_DIVISOR + LEAST_GROWTH_BYTES;
    if (outgrown) {
        copied_bytes[ledger] = ledger_bytes;
    }
    return outgrown;
}

/* Differs after anything that a copy would show. */
EXPORT("changes") double changes(void)
{
    const struct record *record = the_record();
    return (double)(record->commit + record->header->gap_count);
}

EXPORT("copyBytes") size_t copy_bytes(void)
{
    return (size_t)memtally_copy_record(NULL, 0);
}

/* A copy that is not `final` is read only if the program dies, and says that it may be behind. */
EXPORT("copy") void *copy(bool final)
{
    struct format_header *header = malloc(copy_bytes());
    if (!header) {
        return NULL;
    }
    memtally_copy_record(header, copy_bytes());
    header->flags |= FORMAT_GUEST;
    if (final) {
        struct format_mark *mark = header->marks[FORMAT_MARK_EXIT];
        mark->event = header->commit;
        mark->monotonic_ns = os_monotonic_ns();
        mark->resident = os_resident();
        header->state = FORMAT_STATE_CLOSED;
    } else if (header->gap_count < FORMAT_MAX_GAPS) {
        snprintf(header->gaps[header->gap_count++], FORMAT_GAP_BYTES,
                 "The WebGPU figures are from the latest saved copy, which may lack the last "
                 "changes.");
    }
    return header;
}
