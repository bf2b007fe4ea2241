/* How much of a process's arrays and heap blocks is resident. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "watch/survey.h"

enum {
    /* Smaller buffers lie among others in malloc's heap, and are taken to be resident. */
    LARGE_BYTES = 65536,
    /* Any more are taken to be as resident as these. */
    MAX_RANGES = 32768,
    SLOTS_AT_ONCE = 1024,
    PROBES = 256,
};

#define READ_WHOLE_BYTES (64 * MIB)

struct range {
    uint64_t start;
    uint64_t end;
};

/* Arrays, or blocks. Of `bytes` in all, `large_bytes` are in large ones, listed if there is room.
 */
struct layer {
    struct range ranges[MAX_RANGES];
    size_t count;
    uint64_t bytes;
    uint64_t large_bytes;
};

struct census {
    struct layer arrays;
    struct layer blocks;
    uint64_t mapped_array_bytes;
    uint64_t nested_array_bytes;
    struct survey_filled *filled;
    /* By ledger: where its buffers go, if anywhere. */
    struct layer *layers[UINT8_MAX + 1];
    struct format_slot slots[SLOTS_AT_ONCE];
};

typedef void visit_function(struct census *census, struct layer *layer,
                            const struct format_slot *slot);

/* Reading and not mapping keeps a large record out of our own resident memory. */
static void each_live_slot(int file, const struct format_header *record, struct census *census,
                           visit_function *visit)
{
    for (uint32_t at = 0; at < record->section_count && at < FORMAT_MAX_SECTIONS; at++) {
        struct format_section section = record->sections[at];
        for (uint64_t done = 0; section.type == FORMAT_SECTION_SLOTS && done < section.bytes;) {
            ssize_t got =
                pread(file, census->slots, sizeof census->slots, (off_t)(section.offset + done));
            if (got != sizeof census->slots) {
                return;
            }
            done += sizeof census->slots;
            for (const struct format_slot *slot = census->slots;
                 slot < census->slots + SLOTS_AT_ONCE; slot++) {
                if (slot->born && slot->died == FORMAT_NEVER &&
                    (census->layers[slot->ledger] || slot->flags & FORMAT_SLOT_FILLED) &&
                    slot->address + slot->bytes > slot->address) {
                    visit(census, census->layers[slot->ledger], slot);
                }
            }
        }
    }
}

static bool is_anonymous(const struct format_slot *slot)
{
    return !(slot->flags & (FORMAT_SLOT_FILE_BACKED | FORMAT_SLOT_SHARED));
}

static void collect(struct census *census, struct layer *layer, const struct format_slot *slot)
{
    struct survey_filled *filled = census->filled;
    if (slot->flags & FORMAT_SLOT_FILLED && slot->bytes >= SURVEY_LEAST_MAPPING_BYTES &&
        filled->count < SURVEY_MAX_MAPPINGS) {
        filled->starts[filled->count++] = slot->address;
    }
    if (!layer || !is_anonymous(slot)) {
        census->mapped_array_bytes += layer == &census->arrays ? slot->bytes : 0;
        return;
    }
    layer->bytes += slot->bytes;
    if (slot->bytes >= LARGE_BYTES) {
        layer->large_bytes += slot->bytes;
        if (layer->count < MAX_RANGES) {
            layer->ranges[layer->count++] =
                (struct range){slot->address, slot->address + slot->bytes};
        }
    }
}

static int compare_starts(const void *first, const void *second)
{
    uint64_t left = ((const struct range *)first)->start;
    uint64_t right = ((const struct range *)second)->start;
    return (left > right) - (left < right);
}

static int compare_with_range(const void *address, const void *element)
{
    const struct range *range = element;
    return (*(const uint64_t *)address >= range->end) - (*(const uint64_t *)address < range->start);
}

static uint64_t listed_bytes(const struct layer *layer)
{
    uint64_t bytes = 0;
    for (size_t at = 0; at < layer->count; at++) {
        bytes += layer->ranges[at].end - layer->ranges[at].start;
    }
    return bytes;
}

/* A heap block may lie in a mapping, and one runtime's array in another's. Returns the overlap. */
static uint64_t sort_and_join(struct layer *layer)
{
    uint64_t before = listed_bytes(layer);
    qsort(layer->ranges, layer->count, sizeof *layer->ranges, compare_starts);
    size_t kept = 0;
    for (size_t at = 0; at < layer->count; at++) {
        if (kept && layer->ranges[at].start < layer->ranges[kept - 1].end) {
            layer->ranges[kept - 1].end =
                bytes_max(layer->ranges[kept - 1].end, layer->ranges[at].end);
        } else {
            layer->ranges[kept++] = layer->ranges[at];
        }
    }
    layer->count = kept;
    uint64_t overlap = before - listed_bytes(layer);
    layer->bytes -= overlap;
    layer->large_bytes -= overlap;
    return overlap;
}

static void count_if_nested(struct census *census, struct layer *layer,
                            const struct format_slot *slot)
{
    if (layer == &census->arrays && is_anonymous(slot) &&
        bsearch(&slot->address, census->blocks.ranges, census->blocks.count, sizeof(struct range),
                compare_with_range)) {
        census->nested_array_bytes += slot->bytes;
    }
}

/* A forked child and its parent share pages. For anyone else, a shared page is the zero page. */
static double anonymous_in(const struct residence *found, bool has_relatives)
{
    return found->sole_anonymous + (has_relatives ? found->common_anonymous : 0);
}

/* Each range longer than the stride is measured. Shorter ones are picked by their size. */
static uint64_t resident_in(const struct layer *layer, struct pagemap *pagemap, bool has_relatives)
{
    uint64_t listed = listed_bytes(layer);
    uint64_t stride = listed <= READ_WHOLE_BYTES && layer->count <= PROBES ? 0 : listed / PROBES;
    struct residence in_long = {0};
    double picked_fractions = 0;
    uint64_t picks = 0;
    uint64_t short_bytes = 0;
    for (size_t at = 0; at < layer->count; at++) {
        const struct range *range = &layer->ranges[at];
        uint64_t bytes = range->end - range->start;
        if (bytes >= stride) {
            pagemap_count(pagemap, range->start, range->end, stride, &in_long);
            continue;
        }
        short_bytes += bytes;
        if (short_bytes > picks * stride) {
            struct residence found = {0};
            pagemap_count(pagemap, range->start, range->end, stride, &found);
            picked_fractions += anonymous_in(&found, has_relatives) / (double)bytes;
            picks++;
        }
    }
    double resident = anonymous_in(&in_long, has_relatives) +
                      (picks ? picked_fractions / (double)picks * (double)short_bytes : 0);
    double large = listed ? resident / (double)listed * (double)layer->large_bytes : 0;
    return (uint64_t)(large + 0.5) + layer->bytes - layer->large_bytes;
}

static void choose_layers(const struct format_header *record, struct census *census)
{
    for (uint32_t at = 0; at < record->ledger_count && at < FORMAT_MAX_LEDGERS; at++) {
        const struct format_ledger *ledger = &record->ledgers[at];
        bool is_block = ledger->kind == FORMAT_KIND_HEAP || ledger->kind == FORMAT_KIND_MAPPING;
        if (parts_is_host_device(ledger->device) &&
            (is_block || ledger->kind == FORMAT_KIND_ARRAY)) {
            census->layers[at] = is_block ? &census->blocks : &census->arrays;
        }
    }
}

void survey_buffers(const struct supervisor *supervisor, const struct watched *process,
                    struct pagemap *pagemap, struct watch_sample *sample,
                    struct survey_filled *filled)
{
    const struct format_header *record = process->record;
    /* With slots missing, the running estimate is the better one. */
    if (!record || record->flags & FORMAT_SPILLED) {
        return;
    }
    int file = openat(supervisor->records.folder, process->entry->record, O_RDONLY | O_CLOEXEC);
    struct census *census = file < 0 ? NULL : os_allocate(sizeof *census);
    if (census) {
        census->filled = filled;
        choose_layers(record, census);
        each_live_slot(file, record, census, collect);
        uint64_t overlap = sort_and_join(&census->blocks);
        sort_and_join(&census->arrays);
        if (census->blocks.count && census->arrays.bytes) {
            each_live_slot(file, record, census, count_if_nested);
        }
        bool has_relatives = survey_has_relatives(&supervisor->tree, process);
        uint64_t in_arrays = resident_in(&census->arrays, pagemap, has_relatives);
        uint64_t in_blocks = resident_in(&census->blocks, pagemap, has_relatives);
        double nested_share =
            census->arrays.bytes ? (double)census->nested_array_bytes / (double)census->arrays.bytes
                                 : 0;
        sample->resident_array_bytes = in_arrays;
        sample->resident_heap_bytes =
            bytes_over(in_blocks, (uint64_t)((double)in_arrays * nested_share));
        sample->mapped_array_bytes = census->mapped_array_bytes;
        sample->nested_array_bytes = census->nested_array_bytes + overlap;
        os_release(census, sizeof *census);
    }
    close(file);
}
