/* Counts each byte of the host's memory once, in the innermost layer that knows of it. */
#include <stdlib.h>
#include <string.h>

#include "analysis/internal.h"
#include "support/memory.h"

enum layer { LAYER_CPU_ARRAY, LAYER_HOST_ARRAY, LAYER_HEAP, LAYER_MAPPING, LAYER_FILE, LAYER_NONE };

enum {
    /* What an allocator adds to a block for its header and alignment. */
    SLACK_BYTES = 4096,
};

struct range {
    uint64_t start;
    uint64_t end;
    uint64_t bytes_before;
};

/* Sorted ranges that do not overlap. */
struct cover {
    struct range *ranges;
    size_t count;
};

static enum layer layer_of(const struct reader_ledger *ledger)
{
    if (strcmp(ledger->device, "host") != 0) {
        bool on_cpu = format_is_cpu(ledger->device);
        return on_cpu && ledger->kind == FORMAT_KIND_ARRAY ? LAYER_CPU_ARRAY : LAYER_NONE;
    }
    switch (ledger->kind) {
    case FORMAT_KIND_ARRAY:
        return LAYER_HOST_ARRAY;
    case FORMAT_KIND_HEAP:
        return LAYER_HEAP;
    case FORMAT_KIND_MAPPING:
        return LAYER_MAPPING;
    case FORMAT_KIND_MAPPED_FILE:
        return LAYER_FILE;
    default:
        return LAYER_NONE;
    }
}

static int by_start(const void *left, const void *right)
{
    const struct range *first = left;
    const struct range *second = right;
    return (first->start > second->start) - (first->start < second->start);
}

static void merge_ranges(struct cover *cover)
{
    if (!cover->count) {
        return;
    }
    qsort(cover->ranges, cover->count, sizeof *cover->ranges, by_start);
    struct range *last = cover->ranges;
    last->bytes_before = 0;
    for (size_t at = 1; at < cover->count; at++) {
        struct range next = cover->ranges[at];
        if (next.start > last->end) {
            next.bytes_before = last->bytes_before + last->end - last->start;
            *++last = next;
        } else if (next.end > last->end) {
            last->end = next.end;
        }
    }
    cover->count = (size_t)(last - cover->ranges) + 1;
}

static uint64_t covered_below(const struct cover *cover, size_t count, uint64_t address)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (cover->ranges[middle].start < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    if (!low) {
        return 0;
    }
    const struct range *range = &cover->ranges[low - 1];
    return range->bytes_before + (address < range->end ? address : range->end) - range->start;
}

/* Subtracts the cover from each buffer of a layer, then adds those buffers to the cover. */
static void separate_layer(struct reader_list *list, const enum layer *layers, enum layer layer,
                           struct cover *cover)
{
    merge_ranges(cover);
    size_t inner_count = cover->count;
    size_t kept = 0;
    for (size_t at = 0; at < list->count; at++) {
        struct reader_buffer buffer = list->buffers[at];
        uint64_t covered = 0;
        if (layers[buffer.ledger] == layer && format_is_real_range(buffer.address, buffer.bytes)) {
            uint64_t end = buffer.address + buffer.bytes;
            covered = covered_below(cover, inner_count, end) -
                      covered_below(cover, inner_count, buffer.address);
            cover->ranges[cover->count++] = (struct range){buffer.address, end};
            buffer.bytes -= covered;
        }
        if (!covered || buffer.bytes > (layer == LAYER_HOST_ARRAY ? 0 : SLACK_BYTES)) {
            list->buffers[kept++] = buffer;
        }
    }
    list->count = kept;
}

static void sum_layers(struct analysis_process *process, const enum layer *layers)
{
    uint64_t sums[LAYER_NONE + 1] = {0};
    for (size_t at = 0; at < process->list.count; at++) {
        const struct reader_buffer *buffer = &process->list.buffers[at];
        sums[layers[buffer->ledger]] += buffer->bytes;
    }
    process->host_array_bytes = sums[LAYER_CPU_ARRAY] + sums[LAYER_HOST_ARRAY];
    process->heap_bytes = sums[LAYER_HEAP];
    process->mapping_bytes = sums[LAYER_MAPPING];
}

void layers_keep_backed(struct analysis_process *process)
{
    for (size_t at = 0; at < process->list.count; at++) {
        const struct reader_buffer *buffer = &process->list.buffers[at];
        enum layer layer = layer_of(&process->file->record.ledgers[buffer->ledger]);
        if (layer == LAYER_FILE || (layer == LAYER_MAPPING && buffer->flags & FORMAT_SLOT_SHARED)) {
            *APPEND(process->backed, process->backed_count) = *buffer;
        }
    }
}

void layers_separate(struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    enum layer layers[FORMAT_MAX_LEDGERS];
    bool is_used[LAYER_NONE + 1] = {false};
    for (unsigned at = 0; at < record->ledger_count; at++) {
        layers[at] = layer_of(&record->ledgers[at]);
        is_used[layers[at]] |= process->list.totals[at].count != 0;
    }
    struct cover cover = {must_allocate(process->list.count, sizeof *cover.ranges)};
    for (enum layer layer = 0; layer < LAYER_NONE; layer++) {
        if (is_used[layer]) {
            separate_layer(&process->list, layers, layer, &cover);
        }
    }
    free(cover.ranges);
    sum_layers(process, layers);
}
