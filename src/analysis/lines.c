#include "analysis/lines.h"

#include <stdlib.h>

#include "analysis/dictionary.h"
#include "support/memory.h"

static int largest_first(const void *left, const void *right)
{
    const struct lines_line *first = left;
    const struct lines_line *second = right;
    if (first->bytes != second->bytes) {
        return first->bytes > second->bytes ? -1 : 1;
    }
    return (first->largest > second->largest) - (first->largest < second->largest);
}

struct lines lines_of(const struct analysis *analysis)
{
    struct lines lines = {0};
    struct dictionary names = {0};
    struct dictionary keys = {0};
    for (size_t at = 0; at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        const struct analysis_place *place = &group->place;
        uint32_t key[] = {dictionary_add_text(&names, place->file ? place->file : place->function),
                          place->line, dictionary_add_text(&names, group->ledger->device),
                          group->ledger->kind};
        uint32_t number = dictionary_add(&keys, key, sizeof key);
        if (number >= lines.count) {
            APPEND(lines.lines, lines.count)->largest = group;
        }
        lines.lines[number].bytes += group->bytes;
        lines.lines[number].count += group->count;
    }
    dictionary_free(&names);
    dictionary_free(&keys);
    if (lines.lines) {
        qsort(lines.lines, lines.count, sizeof *lines.lines, largest_first);
    }
    return lines;
}
