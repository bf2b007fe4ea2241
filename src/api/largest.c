/* Finds the largest live arrays and copies them out of the record. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/api.h"
#include "api/list.h"
#include "text/text.h"

/* A min-heap of the largest slots seen so far. */
struct ranking {
    const struct record *record;
    const struct list_query *query;
    struct memtally_list *list;
    bool selected[FORMAT_MAX_LEDGERS];
    const struct format_slot **slots;
    size_t count;
    size_t capacity;
};

/* Among equals, the older array ranks higher. */
static bool outranks(const struct format_slot *one, const struct format_slot *other)
{
    return one->bytes != other->bytes ? one->bytes > other->bytes : one->born < other->born;
}

static void replace_lowest(struct ranking *ranking, const struct format_slot *slot)
{
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < ranking->count; at = child) {
        child += child + 1 < ranking->count &&
                 outranks(ranking->slots[child], ranking->slots[child + 1]);
        if (!outranks(slot, ranking->slots[child])) {
            break;
        }
        ranking->slots[at] = ranking->slots[child];
    }
    ranking->slots[at] = slot;
}

static bool is_wanted(const struct ranking *ranking, const struct format_slot *slot)
{
    return ranking->query->in_window
               ? record_window_holds(ranking->record, slot, ranking->query->at_peak)
               : ranking->selected[slot->ledger];
}

static void add_to_total(struct format_slot *slot, void *context)
{
    struct ranking *ranking = context;
    if (is_wanted(ranking, slot)) {
        ranking->list->total_bytes += slot->bytes;
        ranking->list->total_count++;
    }
}

static void consider(struct format_slot *slot, void *context)
{
    struct ranking *ranking = context;
    if (!is_wanted(ranking, slot)) {
        return;
    }
    if (ranking->count < ranking->capacity) {
        size_t at = ranking->count++;
        for (; at && outranks(ranking->slots[(at - 1) / 2], slot); at = (at - 1) / 2) {
            ranking->slots[at] = ranking->slots[(at - 1) / 2];
        }
        ranking->slots[at] = slot;
    } else if (outranks(slot, ranking->slots[0])) {
        replace_lowest(ranking, slot);
    }
}

static void sort_largest_first(struct ranking *ranking)
{
    size_t count = ranking->count;
    while (ranking->count > 1) {
        const struct format_slot *lowest = ranking->slots[0];
        replace_lowest(ranking, ranking->slots[--ranking->count]);
        ranking->slots[ranking->count] = lowest;
    }
    ranking->count = count;
}

/* Hands out space after a list's arrays. Past `size` it only counts, and gives NULL. */
struct arena {
    char *memory;
    size_t size;
    size_t used;
};

static const void *keep(struct arena *arena, const void *bytes, size_t length)
{
    size_t start = arena->used;
    arena->used += (length / sizeof(int64_t) + 1) * sizeof(int64_t);
    if (arena->used > arena->size) {
        return NULL;
    }
    arena->memory[start + length] = '\0';
    return memcpy(arena->memory + start, bytes, length);
}

static const void *keep_node(struct arena *arena, const struct format_node *node)
{
    return node ? keep(arena, node->payload, node->payload_bytes) : NULL;
}

static struct memtally_array copy_array(const struct record *record, const struct format_slot *slot,
                                        struct arena *arena)
{
    const char *device = record->header->ledgers[slot->ledger].device;
    struct memtally_array array = {.bytes = slot->bytes, .address = slot->address};
    array.device = keep(arena, device, strlen(device));
    array.label = keep_node(arena, record_node(record, slot->label));
    if (!array.label && slot->role == FORMAT_ROLE_TEMPORARY) {
        array.label = "temp space";
    }
    const struct format_node *shape = record_node(record, slot->shape);
    if (shape) {
        array.dtype = keep_node(arena, record_node(record, shape->refs[FORMAT_SHAPE_DTYPE]));
        array.shape = shape->kind == FORMAT_NODE_SHAPE ? keep_node(arena, shape) : NULL;
        array.rank = shape->payload_bytes / sizeof(int64_t);
    }
    const struct format_node *site = record_node(record, slot->site);
    if (site) {
        array.module = keep_node(arena, record_node(record, site->refs[FORMAT_SITE_MODULE]));
        enum text_owner owner;
        const struct format_node *frame =
            record_node(record, record_best_frame(record, slot->site, &owner));
        if (frame) {
            array.file = keep_node(arena, record_node(record, frame->refs[FORMAT_FRAME_FILE]));
            memcpy(&array.line, frame->payload, sizeof array.line);
        }
    }
    return array;
}

/* Lays the list out in the arena, whose `used` then says how much room that takes. */
static void build_list(const struct record *record, const struct list_query *query,
                       struct arena *arena)
{
    struct memtally_list *list = (struct memtally_list *)arena->memory;
    struct ranking ranking = {record, query, list};
    size_t count = query->count;
    *list = (struct memtally_list){0};
    if (query->in_window) {
        record_each_slot(record, query->at_peak, add_to_total, &ranking);
    }
    for (unsigned ledger = 0; !query->in_window && ledger < record->ledger_count; ledger++) {
        if ((ranking.selected[ledger] = api_selects(record, ledger, query->device))) {
            list->total_bytes += record->ledgers[ledger].live_bytes;
            list->total_count += record->ledgers[ledger].live_count;
        }
    }
    ranking.capacity = list->count = count < list->total_count ? count : (size_t)list->total_count;
    arena->used = sizeof *list + list->count * (sizeof *list->arrays + sizeof(int64_t));
    if (arena->used > arena->size || !list->count) {
        return;
    }
    ranking.slots = (const struct format_slot **)(list->arrays + list->count);
    record_each_slot(record, query->at_peak, consider, &ranking);
    sort_largest_first(&ranking);
    for (size_t at = 0; at < list->count; at++) {
        list->arrays[at] = copy_array(record, ranking.slots[at], arena);
    }
}

static int try_to_list(const struct list_query *query, struct arena *arena)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    bool known = api_knows_device(record, query->device);
    if (known) {
        build_list(record, query, arena);
    }
    process_unlock(record);
    return known ? MEMTALLY_OK : MEMTALLY_ERROR_NO_DEVICE;
}

int list_largest(const struct list_query *query, memtally_list **list)
{
    *list = NULL;
    int saved_errno = errno;
    int error = MEMTALLY_OK;
    /* malloc may be hooked and so cannot run under the lock: guess a size, and try again. */
    for (size_t size = 16384; !error && !*list;) {
        struct arena arena = {.memory = malloc(size), .size = size};
        error = arena.memory ? try_to_list(query, &arena) : MEMTALLY_ERROR_NO_MEMORY;
        if (!error && arena.used <= size) {
            *list = (memtally_list *)arena.memory;
        } else {
            free(arena.memory);
            size = arena.used + arena.used / 4;
        }
    }
    errno = saved_errno;
    return error;
}

int memtally_largest(const char *device, size_t count, memtally_list **list)
{
    struct list_query query = {.device = device, .count = count};
    return list ? list_largest(&query, list) : MEMTALLY_ERROR_ARGUMENT;
}

const struct memtally_array *memtally_list_get(const memtally_list *list, size_t index)
{
    return list && index < list->count ? &list->arrays[index] : NULL;
}

void memtally_list_free(memtally_list *list)
{
    if (list) {
        free(list->text);
        free(list);
    }
}
