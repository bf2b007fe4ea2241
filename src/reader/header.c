/* Checks a record's header and copies it as of one event. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "reader/reader.h"

enum { HEADER_ATTEMPTS = 200, PAIR_ATTEMPTS = 1000000 };

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

bool reader_fail(struct reader_record *record, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(record->error, sizeof record->error, format, arguments);
    va_end(arguments);
    return false;
}

static const struct format_header *header_of(const struct reader_record *record)
{
    return (const struct format_header *)record->data;
}

/* Copies the valid one of two adjacent copies, each of which starts with its stamp. */
static bool copy_as_of(uint64_t commit, const void *pair, size_t size, void *copy)
{
    const format_u64 *stamps[2] = {pair, (const void *)((const char *)pair + size)};
    uint64_t events[2] = {atomic_load(stamps[0]), atomic_load(stamps[1])};
    unsigned valid = events[0] > commit || (events[1] <= commit && events[1] > events[0]);
    memcpy(copy, (const void *)stamps[valid], size);
    atomic_thread_fence(memory_order_acquire);
    return events[valid] <= commit && atomic_load(stamps[valid]) == events[valid];
}

static bool read_pair(struct reader_record *record, const void *pair, size_t size, void *copy)
{
    uint64_t commit = record->commit;
    for (unsigned attempt = 0; !copy_as_of(commit, pair, size, copy); attempt++) {
        if (!record->live || attempt == PAIR_ATTEMPTS) {
            return reader_fail(record, "is corrupt: a figure is newer than its last event");
        }
        record->torn = true;
        commit = atomic_load(&header_of(record)->commit);
    }
    return true;
}

static bool read_ledger(struct reader_record *record, const struct format_ledger *stored,
                        struct reader_ledger *ledger)
{
    struct format_totals totals;
    struct format_peak peak;
    if (!read_pair(record, stored->totals, sizeof totals, &totals) ||
        !read_pair(record, stored->peak, sizeof peak, &peak)) {
        return false;
    }
    *ledger = (struct reader_ledger){
        .kind = stored->kind,
        .last_event = totals.event,
        .live_bytes = totals.live_bytes,
        .live_count = totals.live_count,
        .allocations = totals.allocations,
        .peak_event = peak.event,
        .peak_bytes = peak.bytes,
        .exit_bytes = stored->exit_bytes,
        .exit_count = stored->exit_count,
        .largest_bytes = stored->largest_bytes,
        .failures = stored->failures,
        .pool = stored->pool,
    };
    memcpy(ledger->device, stored->device, sizeof ledger->device - 1);
    memcpy(ledger->uuid, stored->uuid, sizeof ledger->uuid);
    bool is_possible = (unsigned)ledger->kind <= FORMAT_KIND_MAPPED_FILE &&
                       ledger->live_bytes <= ledger->peak_bytes &&
                       ledger->peak_bytes <= FORMAT_MAX_BYTES &&
                       ledger->live_count <= ledger->allocations;
    return is_possible || reader_fail(record, "is corrupt: a ledger's figures are impossible");
}

static bool read_figures(struct reader_record *record)
{
    const struct format_header *header = header_of(record);
    record->torn = false;
    record->collections = atomic_load(&header->collections);
    record->backward_event = header->backward_event;
    record->commit = atomic_load(&header->commit);
    record->ledger_count = atomic_load(&header->ledger_count);
    if (record->ledger_count > FORMAT_MAX_LEDGERS) {
        return reader_fail(record, "is corrupt: it has too many ledgers");
    }
    for (unsigned at = 0; at < record->ledger_count; at++) {
        if (!read_ledger(record, &header->ledgers[at], &record->ledgers[at])) {
            return false;
        }
    }
    for (unsigned at = 0; at < FORMAT_MARK_COUNT; at++) {
        if (!read_pair(record, header->marks[at], sizeof *record->marks, &record->marks[at])) {
            return false;
        }
    }
    const struct format_mark *failure = &record->marks[FORMAT_MARK_FAILURE];
    if (failure->event > record->commit && failure->ledger >= record->ledger_count) {
        /* It happened during this read, on a ledger that is newer still. */
        record->marks[FORMAT_MARK_FAILURE].event = 0;
    }
    return !failure->event || failure->ledger < record->ledger_count ||
           reader_fail(record, "is corrupt: its failed allocation is on no device");
}

/* Sections that overlapped would let a small file stand for a huge list. */
static bool read_sections(struct reader_record *record)
{
    const struct format_header *header = header_of(record);
    unsigned count = atomic_load(&header->section_count);
    if (count > FORMAT_MAX_SECTIONS) {
        return reader_fail(record, "is corrupt: it has too many sections");
    }
    uint64_t end = FORMAT_BLOCK_BYTES;
    record->section_count = 0;
    for (unsigned at = 0; at < count; at++) {
        struct format_section section = header->sections[at];
        if (section.offset < end || (section.offset | section.bytes) % FORMAT_BLOCK_BYTES ||
            __builtin_add_overflow(section.offset, section.bytes, &end)) {
            return reader_fail(record, "is corrupt: its sections overlap or are misplaced");
        }
        if (end <= record->size) {
            record->sections[record->section_count++] = section;
        }
    }
    if (end > record->size && !record->live) {
        return reader_fail(record, "is truncated: it has %zu of its %" PRIu64 " bytes",
                           record->size, end);
    }
    /* A live file may have grown since it was mapped. */
    record->torn |= end > record->size;
    return true;
}

static bool read_text(struct reader_record *record)
{
    const struct format_header *header = header_of(record);
    record->identity = header->identity;
    TERMINATE(record->identity.boot_id);
    TERMINATE(record->identity.host);
    TERMINATE(record->identity.title);
    TERMINATE(record->identity.directory);
    TERMINATE(record->identity.device_class);
    record->gap_count = atomic_load(&header->gap_count);
    if (record->gap_count > FORMAT_MAX_GAPS) {
        return reader_fail(record, "is corrupt: it has too many gaps");
    }
    for (unsigned at = 0; at < record->gap_count; at++) {
        memcpy(record->gaps[at], header->gaps[at], FORMAT_GAP_BYTES);
        TERMINATE(record->gaps[at]);
    }
    return true;
}

static bool check_format(struct reader_record *record)
{
    const struct format_header *header = header_of(record);
    size_t size = record->size;
    if (!size) {
        return reader_fail(record, "is truncated: it is empty");
    }
    if (memcmp(header, FORMAT_MAGIC, size < sizeof header->magic ? size : sizeof header->magic) !=
        0) {
        return reader_fail(record, "is not a memtally record");
    }
    if (size >= offsetof(struct format_header, state) && header->version > FORMAT_VERSION) {
        return reader_fail(record,
                           "is from a newer memtally: its format is version %" PRIu32
                           ", and this one reads up to %d",
                           header->version, FORMAT_VERSION);
    }
    if (size < FORMAT_BLOCK_BYTES) {
        return reader_fail(record, "is truncated: it ends within its header, at %zu bytes", size);
    }
    return header->version || reader_fail(record, "is corrupt: it has no format version");
}

bool reader_open(struct reader_record *record, const void *data, size_t size, bool live)
{
    record->data = data;
    record->size = size;
    record->live = live;
    record->error[0] = '\0';
    if (!check_format(record)) {
        return false;
    }
    unsigned attempts = 0;
    do {
        if (!read_figures(record)) {
            return false;
        }
    } while (record->torn && ++attempts < HEADER_ATTEMPTS);
    /* These come after `commit`, so they cover every event up to it. */
    record->flags = atomic_load(&header_of(record)->flags);
    record->closed = atomic_load(&header_of(record)->state) == FORMAT_STATE_CLOSED;
    return read_sections(record) && read_text(record);
}

const void *reader_section(const struct reader_record *record, enum format_section_type type,
                           size_t *bytes)
{
    for (unsigned at = 0; at < record->section_count; at++) {
        if (record->sections[at].type == type) {
            *bytes = record->sections[at].bytes;
            return record->data + record->sections[at].offset;
        }
    }
    return NULL;
}

enum format_mark_kind reader_sum_of(const struct reader_ledger *ledger)
{
    if (ledger->kind == FORMAT_KIND_ARRAY && strcmp(ledger->device, "host") != 0) {
        return FORMAT_MARK_ARRAY_PEAK;
    }
    return ledger->kind <= FORMAT_KIND_MAPPING ? FORMAT_MARK_BLOCK_PEAK : READER_LATEST;
}
