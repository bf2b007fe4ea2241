#include "analysis/comparison.h"

#include <stdlib.h>

#include "analysis/dictionary.h"
#include "support/memory.h"

static void add_pair(struct comparison *comparison, const struct lines_line *before,
                     const struct lines_line *after)
{
    if (before && after && before->bytes == after->bytes && before->count == after->count) {
        comparison->unchanged_count++;
        return;
    }
    uint64_t change = (after ? after->bytes : 0) - (before ? before->bytes : 0);
    *APPEND(comparison->changes, comparison->change_count) =
        (struct comparison_line){{before, after}, (int64_t)change};
}

static uint64_t magnitude(int64_t bytes)
{
    return bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes;
}

static int largest_change_first(const void *left, const void *right)
{
    int64_t first = ((const struct comparison_line *)left)->change_bytes;
    int64_t second = ((const struct comparison_line *)right)->change_bytes;
    if (magnitude(first) != magnitude(second)) {
        return magnitude(first) > magnitude(second) ? -1 : 1;
    }
    return (first < second) - (first > second);
}

static void compare_lines(struct comparison *comparison)
{
    const struct lines *before = &comparison->lines[COMPARISON_BEFORE];
    const struct lines *after = &comparison->lines[COMPARISON_AFTER];
    const struct lines_line **partners = comparison_match(comparison);
    bool *is_paired = must_allocate(after->count, sizeof *is_paired);
    for (size_t at = 0; at < before->count; at++) {
        add_pair(comparison, &before->lines[at], partners[at]);
        if (partners[at]) {
            is_paired[partners[at] - after->lines] = true;
        }
    }
    for (size_t at = 0; at < after->count; at++) {
        if (!is_paired[at]) {
            add_pair(comparison, NULL, &after->lines[at]);
        }
    }
    free(is_paired);
    free(partners);
    if (comparison->changes) {
        qsort(comparison->changes, comparison->change_count, sizeof *comparison->changes,
              largest_change_first);
    }
}

static void add_device(struct comparison_device *sum, unsigned side,
                       const struct analysis_device *device)
{
    if (__builtin_add_overflow(sum->bytes[side], device->array_bytes, &sum->bytes[side])) {
        sum->bytes[side] = FORMAT_UNKNOWN;
    }
    /* FORMAT_UNKNOWN is the largest figure, so it wins here too. */
    if (device->peak_array_bytes > sum->peak_bytes[side]) {
        sum->peak_bytes[side] = device->peak_array_bytes;
    }
}

static void compare_devices(struct comparison *comparison)
{
    struct dictionary names = {0};
    for (unsigned side = 0; side < COMPARISON_SIDES; side++) {
        const struct analysis *run = comparison->runs[side];
        for (size_t process = 0; process < run->process_count; process++) {
            for (size_t at = 0; at < run->processes[process].device_count; at++) {
                const struct analysis_device *device = &run->processes[process].devices[at];
                uint32_t number = dictionary_add_text(&names, device->name);
                if (number >= comparison->device_count) {
                    APPEND(comparison->devices, comparison->device_count)->name = device->name;
                }
                add_device(&comparison->devices[number], side, device);
            }
        }
    }
    dictionary_free(&names);
}

struct comparison comparison_of(const struct analysis *before, const struct analysis *after)
{
    struct comparison comparison = {{before, after}, {lines_of(before), lines_of(after)}};
    compare_lines(&comparison);
    compare_devices(&comparison);
    return comparison;
}

void comparison_free(struct comparison *comparison)
{
    free(comparison->lines[COMPARISON_BEFORE].lines);
    free(comparison->lines[COMPARISON_AFTER].lines);
    free(comparison->changes);
    free(comparison->devices);
}
