#include "analysis/rows.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/dictionary.h"
#include "analysis/internal.h"
#include "support/memory.h"
#include "watch/parts.h"

enum { LEAST_FOLDED_SHAPES = 5, LEAST_UNTOUCHED_BYTES = 4 << 20 };

static bool is_block(const struct analysis_group *group)
{
    enum format_kind kind = group->ledger->kind;
    return (kind == FORMAT_KIND_HEAP || kind == FORMAT_KIND_MAPPING) &&
           strcmp(group->ledger->device, "host") == 0;
}

/* Python fills each arena before it maps the next. */
static bool is_filled(const struct analysis_group *group)
{
    return group->label && strcmp(group->label, "Python objects") == 0;
}

/* What is resident is known only of a process's blocks together. This is the most for any one. */
static uint64_t room_for_blocks(const struct analysis *analysis,
                                const struct analysis_process *process)
{
    const struct job_host *host = &process->host;
    if (host->parts[JOB_PART_HEAP] == FORMAT_UNKNOWN) {
        return FORMAT_UNKNOWN;
    }
    uint64_t room = host->parts[JOB_PART_HEAP] + bytes_max_known(host->parts[JOB_PART_SHARED], 0) +
                    bytes_max_known(host->swapped_bytes, 0);
    for (size_t at = 0; at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        if (group->process == process && is_block(group) && is_filled(group)) {
            room = bytes_over(room, group->bytes);
        }
    }
    return room;
}

uint64_t rows_rank_bytes(const struct analysis_group *group, const struct analysis *analysis)
{
    if (group->bytes < LEAST_UNTOUCHED_BYTES || !is_block(group) || is_filled(group) ||
        group->process->file->record.flags & FORMAT_GUEST) {
        return group->bytes;
    }
    uint64_t room = room_for_blocks(analysis, group->process);
    return room < group->bytes / 2 ? room : group->bytes;
}

static bool can_fold(const struct analysis *analysis, const struct analysis_group *group)
{
    return analysis->options.top && group->type.shape && group->place.file;
}

/* Numbers the groups that differ only in their dimensions. */
static uint32_t family_of(struct dictionary *families, const struct analysis_group *group)
{
    const uint64_t key[] = {(uintptr_t)group->ledger,
                            (uintptr_t)group->type.dtype,
                            (uintptr_t)group->place.file,
                            (uintptr_t)group->module,
                            (uintptr_t)group->label,
                            (uintptr_t)group->operation,
                            (uint64_t)group->place.line << 32 | group->type.rank << 8 |
                                group->role};
    return dictionary_add(families, key, sizeof key);
}

static void fold(struct row *row, const struct analysis_group *group)
{
    for (uint32_t at = 0; at < group->type.rank; at++) {
        row->varying |= (uint64_t)(group->type.shape[at] != row->group.type.shape[at]) << at;
    }
    row->group.bytes += group->bytes;
    row->group.count += group->count;
    groups_share_names(&row->group, group);
    row->group.bytes_per_pass += group->bytes_per_pass;
    row->rank_bytes = row->group.bytes;
    row->group_count++;
}

static int by_rank(const void *left, const void *right)
{
    const struct row *first = left;
    const struct row *second = right;
    if (first->rank_bytes != second->rank_bytes) {
        return first->rank_bytes > second->rank_bytes ? -1 : 1;
    }
    return (first->position > second->position) - (first->position < second->position);
}

struct family {
    uint32_t size;
    uint32_t row; /* one more than an index, or 0 */
};

static void gather(const struct analysis *analysis, struct rows *rows, size_t top)
{
    struct dictionary keys = {0};
    /* The first stands for the groups that cannot be folded. */
    struct family *families = must_allocate(analysis->group_count + 1, sizeof *families);
    uint32_t *numbers = must_allocate(analysis->group_count, sizeof *numbers);
    for (size_t at = 0; at < analysis->group_count; at++) {
        if (can_fold(analysis, &analysis->groups[at])) {
            numbers[at] = 1 + family_of(&keys, &analysis->groups[at]);
            families[numbers[at]].size++;
        }
    }
    dictionary_free(&keys);
    size_t full_rows = 0;
    for (size_t at = 0; at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        struct family *family = &families[numbers[at]];
        bool folds = family->size >= LEAST_FOLDED_SHAPES;
        if (family->row && family->row <= rows->count) {
            fold(&rows->rows[family->row - 1], group);
        } else if (folds || full_rows < top) {
            struct row row = {*group, 1, 0, rows_rank_bytes(group, analysis), at};
            full_rows += row.rank_bytes == group->bytes;
            *APPEND(rows->rows, rows->count) = row;
            family->row = folds ? (uint32_t)rows->count : 0;
        }
    }
    free(numbers);
    free(families);
}

struct rows rows_choose(const struct analysis *analysis)
{
    size_t top = analysis->options.top ? analysis->options.top : SIZE_MAX;
    struct rows rows = {.omitted_bytes = analysis_bytes_from(analysis, 0),
                        .omitted_groups = analysis->group_count};
    gather(analysis, &rows, top);
    if (rows.count) {
        qsort(rows.rows, rows.count, sizeof *rows.rows, by_rank);
    }
    rows.count = bytes_min(rows.count, top);
    for (size_t at = 0; at < rows.count; at++) {
        struct analysis_group *group = &rows.rows[at].group;
        if (rows.rows[at].position >= analysis->shown_count) {
            format_ref site = group->process->list.buffers[group->first_member].site;
            group->place = names_place(group->process, site);
        }
        rows.omitted_bytes -= group->bytes;
        rows.omitted_groups -= rows.rows[at].group_count;
    }
    return rows;
}
