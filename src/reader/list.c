/* Lists the buffers that were alive at an event, and checks them against the header. */
#include <stdlib.h>
#include <string.h>

#include "reader/reader.h"
#include "support/memory.h"

struct scan {
    struct reader_record *record;
    struct reader_list *list;
    /* Of the slots alive at `commit`, which check the file whichever event is listed. */
    struct reader_total latest[FORMAT_MAX_LEDGERS];
};

static size_t bytes_of_type(const struct reader_record *record, enum format_section_type type)
{
    size_t bytes = 0;
    for (unsigned at = 0; at < record->section_count; at++) {
        bytes += record->sections[at].type == type ? record->sections[at].bytes : 0;
    }
    return bytes;
}

static bool add_to(struct reader_total *total, uint64_t bytes)
{
    total->count++;
    total->bytes += bytes;
    return bytes <= FORMAT_MAX_BYTES && total->bytes <= FORMAT_MAX_BYTES;
}

static bool scan_slot(struct scan *scan, const struct format_slot *slot)
{
    struct reader_list *list = scan->list;
    uint64_t born = atomic_load_explicit(&slot->born, memory_order_acquire);
    uint64_t died = atomic_load_explicit(&slot->died, memory_order_relaxed);
    bool is_listed = born <= list->event && list->event < died;
    bool is_latest = born <= scan->record->commit && scan->record->commit < died;
    if (!born || !(is_listed || is_latest)) {
        return true;
    }
    struct reader_buffer buffer = {born,         slot->address, slot->bytes,     slot->site,
                                   slot->shape,  slot->label,   slot->operation, slot->padding,
                                   slot->ledger, slot->role,    slot->flags};
    /* A slot that is reused gets its new `born` before any other field changes. */
    atomic_thread_fence(memory_order_acquire);
    if (atomic_load_explicit(&slot->born, memory_order_relaxed) != born) {
        return true;
    }
    if (buffer.ledger >= scan->record->ledger_count) {
        return scan->record->torn;
    }
    if (is_listed) {
        list->buffers[list->count++] = buffer;
    }
    return (!is_listed || add_to(&list->totals[buffer.ledger], buffer.bytes)) &&
           (!is_latest || add_to(&scan->latest[buffer.ledger], buffer.bytes));
}

static bool scan_slots(struct scan *scan)
{
    const struct reader_record *record = scan->record;
    size_t most = bytes_of_type(record, FORMAT_SECTION_SLOTS) / sizeof(struct format_slot);
    scan->list->buffers = must_allocate(most, sizeof *scan->list->buffers);
    for (unsigned at = 0; at < record->section_count; at++) {
        const struct format_section *section = &record->sections[at];
        const struct format_slot *slots = (const void *)(record->data + section->offset);
        size_t count = section->type == FORMAT_SECTION_SLOTS ? section->bytes / sizeof *slots : 0;
        for (size_t index = 0; index < count; index++) {
            if (!scan_slot(scan, &slots[index])) {
                return reader_fail(scan->record, "is corrupt: it holds an impossible buffer");
            }
        }
    }
    return true;
}

static void copy_nodes(const struct reader_record *record, struct reader_list *list)
{
    list->nodes = must_allocate(bytes_of_type(record, FORMAT_SECTION_NODES), 1);
    for (unsigned at = 0; at < record->section_count; at++) {
        const struct format_section *section = &record->sections[at];
        if (section->type == FORMAT_SECTION_NODES) {
            memcpy(list->nodes + list->node_bytes, record->data + section->offset, section->bytes);
            list->node_bytes += section->bytes;
        }
    }
    atomic_thread_fence(memory_order_acquire);
    const struct format_header *header = (const void *)record->data;
    list->nameless = atomic_load(&header->collections) != record->collections;
    for (size_t at = 0; list->nameless && at < list->count; at++) {
        struct reader_buffer *buffer = &list->buffers[at];
        buffer->site = buffer->shape = buffer->label = buffer->operation = 0;
    }
}

static bool latest_matches(const struct scan *scan)
{
    for (unsigned at = 0; at < scan->record->ledger_count; at++) {
        const struct reader_ledger *ledger = &scan->record->ledgers[at];
        if (scan->latest[at].bytes != ledger->live_bytes ||
            scan->latest[at].count != ledger->live_count) {
            return false;
        }
    }
    return true;
}

/* Once a mark moves on, the slots that it kept may be reused. */
static bool has_moved(const struct reader_record *record, enum format_mark_kind mark)
{
    const struct format_header *header = (const void *)record->data;
    return record->live &&
           (atomic_load(&header->marks[mark][0].event) > record->marks[mark].event ||
            atomic_load(&header->marks[mark][1].event) > record->marks[mark].event);
}

/* What the header alone says of a ledger at an event. */
static struct reader_total stated_total(const struct reader_ledger *ledger, uint64_t event,
                                        enum format_mark_kind mark)
{
    if (mark == READER_LATEST || ledger->last_event <= event) {
        return (struct reader_total){ledger->live_bytes, ledger->live_count};
    }
    /* The totals for the exit are written just before it is committed. */
    if (mark == FORMAT_MARK_EXIT && event) {
        return (struct reader_total){ledger->exit_bytes, ledger->exit_count};
    }
    return (struct reader_total){ledger->peak_event == event ? ledger->peak_bytes : FORMAT_UNKNOWN,
                                 FORMAT_UNKNOWN};
}

static uint64_t excess(uint64_t stated, uint64_t listed)
{
    return stated != FORMAT_UNKNOWN && stated > listed ? stated - listed : 0;
}

static bool reconcile(const struct scan *scan, enum format_mark_kind mark)
{
    struct reader_record *record = scan->record;
    struct reader_list *list = scan->list;
    bool spilled = record->flags & FORMAT_SPILLED;
    bool matches = latest_matches(scan);
    list->partial = mark == READER_LATEST ? !matches || record->torn
                                          : spilled || record->torn || has_moved(record, mark);
    uint64_t peak_bytes = 0;
    for (unsigned at = 0; at < record->ledger_count; at++) {
        struct reader_total stated = stated_total(&record->ledgers[at], list->event, mark);
        peak_bytes += reader_sum_of(&record->ledgers[at]) == mark ? list->totals[at].bytes : 0;
        list->unlisted_bytes += excess(stated.bytes, list->totals[at].bytes);
        if (list->partial) {
            list->totals[at] = stated;
        }
    }
    if (mark == FORMAT_MARK_ARRAY_PEAK || mark == FORMAT_MARK_BLOCK_PEAK) {
        uint64_t missing = excess(record->marks[mark].bytes, peak_bytes);
        list->unlisted_bytes = missing > list->unlisted_bytes ? missing : list->unlisted_bytes;
        /* WebGPU reports a failure late. The peak's figure is then put right, but not its list. */
        if (record->flags & FORMAT_GUEST && matches && record->marks[mark].bytes != peak_bytes) {
            return list->partial = true;
        }
        matches &= record->marks[mark].bytes == peak_bytes;
    }
    return (matches && !list->unlisted_bytes) || spilled || record->live ||
           reader_fail(record, "is corrupt: its buffers do not add up to its totals");
}

bool reader_list(struct reader_record *record, enum format_mark_kind mark, struct reader_list *list)
{
    *list = (struct reader_list){.event = mark == READER_LATEST ? record->commit
                                                                : record->marks[mark].event};
    struct scan scan = {record, list};
    if (scan_slots(&scan)) {
        copy_nodes(record, list);
        if (reconcile(&scan, mark)) {
            return true;
        }
    }
    reader_list_free(list);
    return false;
}

void reader_list_free(struct reader_list *list)
{
    free(list->buffers);
    free(list->nodes);
    *list = (struct reader_list){0};
}
