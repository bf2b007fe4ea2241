/* Lays a pool's arrays over its segments, by address, to find the holes between them. */
#include <stdlib.h>

#include "analysis/gpu_internal.h"
#include "analysis/internal.h"
#include "support/memory.h"
#include "watch/parts.h"

enum { MOST_PINS = 5 };

struct extent {
    uint64_t start;
    uint64_t end;
    const struct reader_buffer *buffer;
};

/* In order of address. */
struct extents {
    struct extent *extents;
    size_t count;
};

/* PJRT's buffers and unmapped memory have keys that no pointer has. */
static bool has_address(const struct reader_buffer *buffer)
{
    return !(buffer->address >> 63);
}

static int by_address(const void *left, const void *right)
{
    const struct extent *first = left;
    const struct extent *second = right;
    return (first->start > second->start) - (first->start < second->start);
}

static struct extents extents_of(const struct reader_list *list, const bool *is_wanted)
{
    struct extents found = {must_allocate(list->count, sizeof *found.extents)};
    for (const struct reader_buffer *buffer = list->buffers; buffer < list->buffers + list->count;
         buffer++) {
        uint64_t end = buffer->address + buffer->bytes + gpu_padding_of(buffer);
        if (is_wanted[buffer->ledger] && has_address(buffer) && end > buffer->address) {
            found.extents[found.count++] = (struct extent){buffer->address, end, buffer};
        }
    }
    qsort(found.extents, found.count, sizeof *found.extents, by_address);
    return found;
}

static struct extents extents_in(const struct reader_list *list, int ledger)
{
    bool is_wanted[UINT8_MAX + 1] = {false};
    if (ledger >= 0) {
        is_wanted[ledger] = true;
    }
    return extents_of(list, is_wanted);
}

/* Takes the next segment, with the pages that continue it. */
static struct extent next_stretch(const struct extents *segments, size_t *at)
{
    struct extent stretch = segments->extents[(*at)++];
    while (*at < segments->count && segments->extents[*at].start == stretch.end &&
           stretch.buffer->flags & segments->extents[*at].buffer->flags & FORMAT_SLOT_JOINS) {
        stretch.end = segments->extents[(*at)++].end;
    }
    return stretch;
}

/* The arrays in a stretch, which are those from `first` to before `last`, and what they leave. */
struct occupancy {
    size_t first;
    size_t last;
    uint64_t free_bytes;
    uint64_t largest_hole_bytes;
};

/* `*next` only moves forward, so stretches must come in order of address. */
static struct occupancy occupancy_of(struct extent stretch, const struct extents *arrays,
                                     size_t *next)
{
    while (*next < arrays->count && arrays->extents[*next].end <= stretch.start) {
        ++*next;
    }
    struct occupancy found = {*next, *next};
    for (uint64_t cursor = stretch.start; cursor < stretch.end;) {
        bool has_array =
            found.last < arrays->count && arrays->extents[found.last].start < stretch.end;
        struct extent array =
            has_array ? arrays->extents[found.last++] : (struct extent){stretch.end, stretch.end};
        uint64_t hole = bytes_over(array.start, cursor);
        found.free_bytes += hole;
        found.largest_hole_bytes = bytes_max(found.largest_hole_bytes, hole);
        cursor = bytes_max(cursor, array.end);
    }
    *next = found.last > found.first ? found.last - 1 : found.last;
    return found;
}

struct site_pin {
    format_ref site;
    struct gpu_pin pin;
};

static int by_site(const void *left, const void *right)
{
    const struct site_pin *first = left;
    const struct site_pin *second = right;
    return (first->site > second->site) - (first->site < second->site);
}

static int by_line(const void *left, const void *right)
{
    const struct analysis_place *first = &((const struct site_pin *)left)->pin.place;
    const struct analysis_place *second = &((const struct site_pin *)right)->pin.place;
    if (first->file != second->file) {
        return (uintptr_t)first->file > (uintptr_t)second->file ? 1 : -1;
    }
    return first->file ? (first->line > second->line) - (first->line < second->line)
                       : by_site(left, right);
}

static int worst_first(const void *left, const void *right)
{
    uint64_t first = ((const struct site_pin *)left)->pin.pinned_bytes;
    uint64_t second = ((const struct site_pin *)right)->pin.pinned_bytes;
    return first == second ? by_site(left, right) : (first < second) - (first > second);
}

/* `pins` has one element for each array. */
static void rank_pins(struct analysis_process *process, struct site_pin *pins, size_t count,
                      struct gpu_failure *failure)
{
    qsort(pins, count, sizeof *pins, by_line);
    size_t lines = 0;
    for (size_t at = 0; at < count; at++) {
        if (lines && by_line(&pins[lines - 1], &pins[at]) == 0) {
            pins[lines - 1].pin.pinned_bytes += pins[at].pin.pinned_bytes;
            pins[lines - 1].pin.array_bytes += pins[at].pin.array_bytes;
            pins[lines - 1].pin.array_count++;
        } else {
            pins[lines++] = pins[at];
        }
    }
    qsort(pins, lines, sizeof *pins, worst_first);
    for (size_t at = 0; at < lines && at < MOST_PINS; at++) {
        pins[at].pin.place = names_place(process, pins[at].site);
        *APPEND(failure->pins, failure->pin_count) = pins[at].pin;
    }
}

uint64_t segments_survey(struct analysis_process *process, const struct reader_list *list,
                         const struct gpu_ledgers *ledgers, struct gpu_failure *failure)
{
    struct extents segments = extents_in(list, ledgers->pool);
    struct extents arrays = extents_in(list, ledgers->arrays);
    struct site_pin *pins = NULL;
    size_t pin_count = 0;
    uint64_t largest_hole_bytes = 0;
    for (size_t at = 0, next = 0; at < segments.count;) {
        struct occupancy found = occupancy_of(next_stretch(&segments, &at), &arrays, &next);
        largest_hole_bytes = bytes_max(largest_hole_bytes, found.largest_hole_bytes);
        size_t count = found.last - found.first;
        for (size_t index = 0; failure && found.free_bytes && index < count; index++) {
            const struct reader_buffer *array = arrays.extents[found.first + index].buffer;
            format_ref site = list->nameless || process->list.nameless ? 0 : array->site;
            uint64_t share = found.free_bytes / count + (index < found.free_bytes % count);
            *APPEND(pins, pin_count) =
                (struct site_pin){site, {names_site(process, site)->place, share, array->bytes, 1}};
        }
    }
    if (pins) {
        rank_pins(process, pins, pin_count, failure);
    }
    free(pins);
    free(arrays.extents);
    free(segments.extents);
    return largest_hole_bytes;
}

/* Takes from each buffer of the outer ledgers what the inner ones' cover. */
static void subtract(struct reader_list *list, const bool *is_outer, const bool *is_inner)
{
    struct extents outer = extents_of(list, is_outer);
    struct extents inner = outer.count ? extents_of(list, is_inner) : (struct extents){0};
    for (size_t at = 0, next = 0; at < outer.count; at++) {
        struct extent extent = outer.extents[at];
        list->buffers[extent.buffer - list->buffers].bytes =
            occupancy_of(extent, &inner, &next).free_bytes;
    }
    free(inner.extents);
    free(outer.extents);
}

static int largest_first(const void *left, const void *right)
{
    uint64_t first = ((const struct extent *)left)->buffer->bytes;
    uint64_t second = ((const struct extent *)right)->buffer->bytes;
    return first == second ? by_address(left, right) : (first < second) - (first > second);
}

/* Arrays with no address are taken to lie in the largest allocations, which are their pool's. */
static void subtract_unplaced(struct reader_list *list, const struct gpu_ledgers *ledgers)
{
    uint64_t left = 0;
    for (size_t at = 0; at < list->count; at++) {
        const struct reader_buffer *buffer = &list->buffers[at];
        left += buffer->ledger == ledgers->arrays && !has_address(buffer) ? buffer->bytes : 0;
    }
    struct extents regions = extents_in(list, ledgers->driver);
    qsort(regions.extents, regions.count, sizeof *regions.extents, largest_first);
    for (size_t at = 0; left && at < regions.count; at++) {
        struct reader_buffer *region = &list->buffers[regions.extents[at].buffer - list->buffers];
        uint64_t taken = bytes_min(left, region->bytes);
        region->bytes -= taken;
        left -= taken;
    }
    free(regions.extents);
}

static void drop_emptied(struct reader_list *list, const bool *is_mapping, const bool *is_segment)
{
    size_t kept = 0;
    for (size_t at = 0; at < list->count; at++) {
        const struct reader_buffer *buffer = &list->buffers[at];
        if (buffer->bytes || !(is_mapping[buffer->ledger] || is_segment[buffer->ledger])) {
            list->buffers[kept++] = *buffer;
        }
    }
    list->count = kept;
}

void segments_separate(struct analysis_process *process)
{
    const struct reader_record *record = &process->file->record;
    bool is_array[UINT8_MAX + 1] = {false};
    bool is_segment[UINT8_MAX + 1] = {false};
    bool is_mapping[UINT8_MAX + 1] = {false};
    /* With CUDA, all of a process's memory is in one address space. */
    for (unsigned at = 0; at < record->ledger_count; at++) {
        const struct reader_ledger *ledger = &record->ledgers[at];
        bool is_addressed = gpu_is_cuda(ledger->device) || parts_is_host_device(ledger->device);
        is_array[at] = is_addressed && ledger->kind == FORMAT_KIND_ARRAY;
        is_segment[at] =
            is_addressed && (ledger->kind == FORMAT_KIND_DRIVER ||
                             (ledger->kind == FORMAT_KIND_POOL && gpu_is_cuda(ledger->device)));
        is_mapping[at] = is_addressed && ledger->kind == FORMAT_KIND_MAPPING;
    }
    /* The driver gets pinned memory by mmap. */
    subtract(&process->list, is_mapping, is_segment);
    subtract(&process->list, is_segment, is_array);
    for (size_t at = 0; at < process->gpu_count; at++) {
        subtract_unplaced(&process->list, &process->gpus[at].ledgers);
    }
    drop_emptied(&process->list, is_mapping, is_segment);
}
