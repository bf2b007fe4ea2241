#include <string.h>

#include "record/internal.h"

enum { FIRST_SHIFT = 64 - 8, LAST_SHIFT = 64 - 17 };

static size_t capacity(const struct record_memo *memo)
{
    return (size_t)1 << (64 - memo->shift);
}

static bool allocate_entries(struct record *record, struct record_memo *memo)
{
    memo->entries = record_allocate(record, capacity(memo) * sizeof *memo->entries);
    return memo->entries != NULL;
}

bool memo_open(struct record *record)
{
    record->memo.shift = FIRST_SHIFT;
    return allocate_entries(record, &record->memo);
}

void memo_clear(struct record *record)
{
    memset(record->memo.entries, 0, capacity(&record->memo) * sizeof *record->memo.entries);
    record->memo.count = 0;
}

void memo_close(struct record *record)
{
    if (record->memo.entries) {
        record_release(record->memo.entries,
                       capacity(&record->memo) * sizeof *record->memo.entries);
    }
}

/* The entry for `key`, or the empty one where it would go. */
static struct record_memo_entry *place_of(const struct record_memo *memo, uint64_t key)
{
    size_t at = (size_t)(key >> memo->shift);
    while (memo->entries[at].ref && memo->entries[at].key != key) {
        at = (at + 1) & (capacity(memo) - 1);
    }
    return &memo->entries[at];
}

__attribute__((noinline)) format_ref record_recall_past_collision(const struct record *record,
                                                                  uint64_t key)
{
    return place_of(&record->memo, key)->ref;
}

static void insert(struct record_memo *memo, struct record_memo_entry entry)
{
    struct record_memo_entry *place = place_of(memo, entry.key);
    memo->count += !place->ref;
    *place = entry;
}

static void make_room(struct record *record)
{
    struct record_memo larger = {.shift = record->memo.shift - 1};
    if (record->memo.shift == LAST_SHIFT || !allocate_entries(record, &larger)) {
        memo_clear(record);
        return;
    }
    for (size_t at = 0; at < capacity(&record->memo); at++) {
        if (record->memo.entries[at].ref) {
            insert(&larger, record->memo.entries[at]);
        }
    }
    memo_close(record);
    record->memo = larger;
}

void record_remember(struct record *record, uint64_t key, format_ref ref)
{
    if (!ref) {
        return;
    }
    if (record->memo.count >= capacity(&record->memo) / 4) {
        make_room(record);
    }
    insert(&record->memo, (struct record_memo_entry){.key = key, .ref = ref});
}
