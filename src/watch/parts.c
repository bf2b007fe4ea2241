#include "watch/parts.h"

#include <string.h>

/* malloc always has a little resident memory in hand. */
enum { SPARE_BYTES = 256 * 1024 };

bool parts_is_host_device(const char *device)
{
    return strcmp(device, "host") == 0 || format_is_cpu(device);
}

bool parts_is_reused(const char *device, uint32_t kind)
{
    return (kind == FORMAT_KIND_ARRAY || kind == FORMAT_KIND_HEAP) && parts_is_host_device(device);
}

static uint64_t anonymous_arrays(const struct watch_sample *sample)
{
    return bytes_over(sample->array_bytes, sample->mapped_array_bytes);
}

static uint64_t other_heap(const struct watch_sample *sample)
{
    return bytes_over(sample->heap_bytes, sample->nested_array_bytes);
}

uint64_t parts_allocated(const struct watch_sample *sample)
{
    return anonymous_arrays(sample) + other_heap(sample);
}

void parts_clamp(struct watch_sample *sample)
{
    uint64_t room = sample->resident.anonymous_bytes;
    sample->resident_array_bytes =
        bytes_min(sample->resident_array_bytes, bytes_min(anonymous_arrays(sample), room));
    room -= sample->resident_array_bytes;
    sample->resident_heap_bytes =
        bytes_min(sample->resident_heap_bytes, bytes_min(other_heap(sample), room));
    sample->reusable_bytes = bytes_min(sample->reusable_bytes, room - sample->resident_heap_bytes);
    sample->idle_array_bytes = bytes_min(sample->idle_array_bytes,
                                         anonymous_arrays(sample) - sample->resident_array_bytes);
    sample->idle_heap_bytes =
        bytes_min(sample->idle_heap_bytes, other_heap(sample) - sample->resident_heap_bytes);
}

static void move_bytes(uint64_t *from, uint64_t *to, uint64_t wanted)
{
    uint64_t bytes = bytes_min(*from, wanted);
    *from -= bytes;
    *to += bytes;
}

void parts_advance(const struct watch_sample *previous, struct watch_sample *next)
{
    uint64_t arrays = bytes_min(previous->resident_array_bytes, anonymous_arrays(next));
    uint64_t heap = bytes_min(previous->resident_heap_bytes, other_heap(next));
    uint64_t freed = previous->resident_array_bytes - arrays + previous->resident_heap_bytes - heap;
    uint64_t gained =
        bytes_over(next->resident.anonymous_bytes + freed, previous->resident.anonymous_bytes);

    /* New buffers are the likeliest to have been touched, and then the rest of old ones. */
    uint64_t arrays_if_touched =
        arrays + bytes_over(anonymous_arrays(next), anonymous_arrays(previous));
    uint64_t heap_if_touched = heap + bytes_over(other_heap(next), other_heap(previous));
    move_bytes(&gained, &arrays, arrays_if_touched - arrays);
    move_bytes(&gained, &heap, heap_if_touched - heap);
    uint64_t reusable = previous->reusable_bytes + SPARE_BYTES;
    if (arrays_if_touched - arrays <= reusable) {
        move_bytes(&reusable, &arrays, arrays_if_touched - arrays);
    }
    if (heap_if_touched - heap <= reusable) {
        move_bytes(&reusable, &heap, heap_if_touched - heap);
    }
    move_bytes(&gained, &arrays,
               bytes_over(anonymous_arrays(next), arrays + previous->idle_array_bytes));
    move_bytes(&gained, &heap, bytes_over(other_heap(next), heap + previous->idle_heap_bytes));

    next->resident_array_bytes = arrays;
    next->resident_heap_bytes = heap;
    parts_clamp(next);
}

void parts_set_untouched_shared(struct watch_sample *sample, uint64_t estimate,
                                struct parts_shared shared)
{
    uint64_t resident = sample->resident.shared_bytes;
    uint64_t bytes = bytes_min(bytes_max(estimate, bytes_over(shared.filled_bytes, resident)),
                               bytes_over(shared.mapped_bytes, resident));
    sample->untouched_shared_kib = (uint32_t)bytes_min(bytes / 1024, UINT32_MAX);
}

void parts_advance_shared(const struct watch_sample *previous, struct watch_sample *next,
                          struct parts_shared shared, uint64_t unmapped_bytes)
{
    uint64_t touched = bytes_over(next->resident.shared_bytes, previous->resident.shared_bytes);
    parts_set_untouched_shared(
        next, bytes_over(parts_untouched_shared(previous), touched + unmapped_bytes), shared);
}
