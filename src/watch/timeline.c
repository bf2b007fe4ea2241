/* Series of a fixed size, which thin out as they fill and keep their peaks. */
#include <string.h>

#include "watch/internal.h"

#define FIRST_INTERVAL_NS (10 * MILLISECOND_NS)

/* What struct watch_timeline and struct watch_series share. A point starts with its time. */
struct __attribute__((may_alias)) series {
    uint64_t interval_ns;
    format_u32 count;
    uint32_t reserved;
    unsigned char points[][sizeof(struct watch_point)];
};

_Static_assert(sizeof(struct watch_point) == sizeof(struct watch_series_point), "one layout");

typedef void merge_function(void *kept, const void *later);

static uint64_t interval_of(const struct series *series, const void *point)
{
    uint64_t time;
    memcpy(&time, point, sizeof time);
    return time / series->interval_ns;
}

/* A kill in the middle of a merge mixes two samples of one interval, which does no harm. */
static void append(struct series *series, const void *point, merge_function *merge)
{
    uint32_t count = series->count;
    if (count && interval_of(series, series->points[count - 1]) == interval_of(series, point)) {
        merge(series->points[count - 1], point);
    } else {
        memcpy(series->points[count], point, sizeof *series->points);
        series->count = count + 1;
    }
}

static void add(void *first, void *second, format_u32 *turn, uint32_t capacity, const void *point,
                merge_function *merge)
{
    struct series *copies[2] = {first, second};
    if (!*turn) {
        copies[1]->interval_ns = FIRST_INTERVAL_NS;
        *turn = 1;
    }
    while (copies[*turn & 1]->count == capacity) {
        const struct series *full = copies[*turn & 1];
        struct series *thinner = copies[(*turn + 1) & 1];
        thinner->interval_ns = 2 * full->interval_ns;
        thinner->count = 0;
        for (uint32_t at = 0; at < capacity; at++) {
            append(thinner, full->points[at], merge);
        }
        *turn = watch_next_turn(*turn);
    }
    append(copies[*turn & 1], point, merge);
}

static void merge_points(void *into, const void *from)
{
    struct watch_point *kept = into;
    const struct watch_point *later = from;
    struct watch_point merged = later->resident_bytes >= kept->resident_bytes ? *later : *kept;
    merged.device_array_bytes = bytes_max(kept->device_array_bytes, later->device_array_bytes);
    merged.remaining_bytes = bytes_min(kept->remaining_bytes, later->remaining_bytes);
    merged.gpu_bytes = bytes_max_known(kept->gpu_bytes, later->gpu_bytes);
    *kept = merged;
}

static void merge_series_points(void *into, const void *from)
{
    struct watch_series_point *kept = into;
    const struct watch_series_point *later = from;
    if (later->resident_bytes >= kept->resident_bytes) {
        *kept = *later;
    }
}

void timeline_add(struct watch_header *header, const struct watch_point *point)
{
    header->recent[header->recent_count % WATCH_RECENT_POINTS] = *point;
    header->recent_count++;
    add(&header->timeline[0], &header->timeline[1], &header->timeline_turn, WATCH_TIMELINE_POINTS,
        point, merge_points);
    if (point->resident_bytes > PUBLISHED(header, peak)->resident_bytes) {
        PUBLISH(header, peak, *point);
    }
}

void timeline_add_to_series(struct watch_process *entry, const struct watch_sample *sample)
{
    struct watch_series_point point = {
        .monotonic_ns = sample->monotonic_ns,
        .commit = sample->commit,
        .resident_bytes = parts_resident(&sample->resident),
        .anonymous_bytes = sample->resident.anonymous_bytes,
        .private_bytes = sample->private_bytes,
        .array_bytes = sample->array_bytes,
        .device_array_bytes = sample->device_array_bytes,
        .heap_bytes = sample->heap_bytes,
    };
    add(&entry->series[0], &entry->series[1], &entry->series_turn, WATCH_SERIES_POINTS, &point,
        merge_series_points);
}
