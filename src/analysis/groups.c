/* Gathers buffers into groups, and ranks those. */
#include <stdlib.h>
#include <string.h>

#include "analysis/internal.h"
#include "support/hash.h"
#include "support/memory.h"

struct table_entry {
    uint32_t number; /* one more than a group's index, or 0 */
    uint32_t hash;   /* spares a visit to a group that cannot match */
};

/* Finds a process's groups by key. */
struct table {
    struct table_entry *entries;
    unsigned shift;
};

static format_ref site_of(const struct analysis_group *group)
{
    return group->process->list.buffers[group->first_member].site;
}

static uint64_t native_key(const struct analysis_group *group)
{
    return group->place.file ? 0 : names_site(group->process, site_of(group))->native_key;
}

static uint64_t hash_of(const struct analysis_group *group)
{
    const void *pointers[] = {group->ledger,     group->type.dtype, group->type.shape,
                              group->place.file, group->module,     group->label};
    uint64_t hash = hash_word(native_key(group), (uint64_t)group->place.line << 8 | group->role);
    for (size_t at = 0; at < COUNT_OF(pointers); at++) {
        hash = hash_word(hash, (uintptr_t)pointers[at]);
    }
    return hash;
}

static bool same_but_for_place(const struct analysis_group *first,
                               const struct analysis_group *second)
{
    return first->ledger == second->ledger && first->type.dtype == second->type.dtype &&
           first->type.shape == second->type.shape && first->module == second->module &&
           first->label == second->label && first->role == second->role;
}

static bool same_key(const struct analysis_group *first, const struct analysis_group *second)
{
    return same_but_for_place(first, second) && first->place.file == second->place.file &&
           first->place.line == second->place.line && native_key(first) == native_key(second) &&
           (first->place.file || first->place.function == second->place.function);
}

static struct analysis_group group_of_one(struct analysis_process *process, uint32_t member)
{
    struct reader_buffer *buffer = &process->list.buffers[member];
    const struct names_site *site = names_site(process, buffer->site);
    const struct reader_ledger *ledger = &process->file->record.ledgers[buffer->ledger];
    if (!analysis_role_name(buffer->role)) {
        buffer->role =
            (uint8_t)(ledger->kind == FORMAT_KIND_ARRAY ? site->role : FORMAT_ROLE_UNKNOWN);
    }
    process->next_member[member] = ANALYSIS_NO_MEMBER;
    return (struct analysis_group){
        .process = process,
        .ledger = ledger,
        .bytes = buffer->bytes,
        .count = 1,
        .type = names_type(process, buffer->shape),
        .place = site->place,
        .module = site->module,
        .label = names_label(process, buffer->label),
        .operation = analysis_string(process, buffer->operation),
        .exact_module = site->exact_module,
        .exact_label = analysis_string(process, buffer->label),
        .first_member = member,
        .role = buffer->role,
    };
}

void groups_share_names(struct analysis_group *group, const struct analysis_group *other)
{
    if (group->operation != other->operation) {
        group->operation = NULL;
    }
    if (group->exact_module != other->exact_module) {
        group->exact_module = NULL;
    }
    if (group->exact_label != other->exact_label) {
        group->exact_label = NULL;
    }
}

static void absorb(struct analysis_group *group, const struct analysis_group *other)
{
    uint32_t *next = group->process->next_member;
    uint32_t last = other->first_member;
    while (next[last] != ANALYSIS_NO_MEMBER) {
        last = next[last];
    }
    next[last] = group->first_member;
    group->first_member = other->first_member;
    group->bytes += other->bytes;
    group->count += other->count;
    groups_share_names(group, other);
}

static uint32_t *find_entry(const struct table *table, const struct analysis_group *groups,
                            const struct analysis_group *wanted)
{
    size_t mask = (size_t)(UINT64_MAX >> table->shift);
    uint64_t hash = hash_of(wanted);
    for (size_t at = (size_t)(hash >> table->shift);; at = (at + 1) & mask) {
        struct table_entry *entry = &table->entries[at];
        if (!entry->number ||
            (entry->hash == (uint32_t)hash && same_key(&groups[entry->number - 1], wanted))) {
            entry->hash = (uint32_t)hash;
            return &entry->number;
        }
    }
}

void groups_add(struct analysis *analysis, struct analysis_process *process)
{
    size_t count = process->list.count;
    process->next_member = must_allocate(count, sizeof *process->next_member);
    struct table table = {.shift = (unsigned)__builtin_clzll(2 * count + 1)};
    table.entries = must_allocate((UINT64_MAX >> table.shift) + 1, sizeof *table.entries);
    for (uint32_t member = 0; member < count; member++) {
        struct analysis_group group = group_of_one(process, member);
        uint32_t *entry = find_entry(&table, analysis->groups, &group);
        if (*entry) {
            absorb(&analysis->groups[*entry - 1], &group);
        } else {
            *APPEND(analysis->groups, analysis->group_count) = group;
            *entry = (uint32_t)analysis->group_count;
        }
    }
    free(table.entries);
}

static int largest_first(const void *left, const void *right)
{
    const struct analysis_group *first = left;
    const struct analysis_group *second = right;
    if (first->bytes != second->bytes) {
        return first->bytes > second->bytes ? -1 : 1;
    }
    if (first->process != second->process) {
        return first->process < second->process ? -1 : 1;
    }
    return (first->first_member > second->first_member) -
           (first->first_member < second->first_member);
}

static bool same_text(const char *first, const char *second)
{
    return first == second || (first && second && strcmp(first, second) == 0);
}

static bool same_native_place(const struct analysis_place *first,
                              const struct analysis_place *second)
{
    return first->object == second->object && first->line == second->line &&
           same_text(first->file, second->file) &&
           (first->file || same_text(first->function, second->function));
}

/* Names a native group. Returns an earlier one that turns out to be from the same line, or NULL. */
static struct analysis_group *name_group(struct analysis_group *group,
                                         struct analysis_group ***named, size_t *named_count)
{
    group->place = names_place(group->process, site_of(group));
    for (size_t at = 0; at < *named_count; at++) {
        struct analysis_group *earlier = (*named)[at];
        if (same_but_for_place(earlier, group) &&
            same_native_place(&earlier->place, &group->place)) {
            return earlier;
        }
    }
    *APPEND(*named, *named_count) = group;
    return NULL;
}

void groups_finish(struct analysis *analysis)
{
    struct analysis_group *groups = analysis->groups;
    if (!groups) {
        return;
    }
    qsort(groups, analysis->group_count, sizeof *groups, largest_first);
    size_t top = analysis->options.top ? analysis->options.top : SIZE_MAX;
    struct analysis_group **named = NULL;
    size_t named_count = 0;
    size_t shown = 0;
    size_t next = 0;
    for (; next < analysis->group_count && shown < top; next++) {
        struct analysis_group *group = &groups[shown];
        *group = groups[next];
        struct analysis_group *earlier =
            native_key(group) ? name_group(group, &named, &named_count) : NULL;
        if (earlier) {
            absorb(earlier, group);
        } else {
            shown++;
        }
    }
    free(named);
    if (shown < next) {
        memmove(&groups[shown], &groups[next], (analysis->group_count - next) * sizeof *groups);
        analysis->group_count -= next - shown;
        qsort(groups, shown, sizeof *groups, largest_first);
    }
    analysis->shown_count = shown;
}
