/* Sizes the table that finds a live slot by its address. */
#include "record/internal.h"

enum {
    FIRST_SHIFT = 64 - 12,
    /* Sparse, because a chain that is nearly always empty is a branch that is predicted. */
    BUCKETS_PER_SLOT = 4,
};

static size_t bucket_count(const struct record_index *index)
{
    return (size_t)1 << (64 - index->shift);
}

static bool allocate_buckets(struct record *record, struct record_index *index)
{
    index->buckets = record_allocate(record, bucket_count(index) * sizeof(struct format_slot *));
    index->grow_at = bucket_count(index) / BUCKETS_PER_SLOT;
    return index->buckets != NULL;
}

bool index_open(struct record *record)
{
    record->index.shift = FIRST_SHIFT;
    return allocate_buckets(record, &record->index);
}

static void insert(struct format_slot *slot, void *index)
{
    slot_push(index_bucket(index, slot->ledger, slot->address), slot);
}

RECORD_RARE void index_grow(struct record *record)
{
    struct record_index larger = {.shift = record->index.shift - 1, .count = record->index.count};
    if (!allocate_buckets(record, &larger)) {
        record->index.grow_at *= 2;
        return;
    }
    record_each_slot(record, false, insert, &larger);
    index_close(record);
    record->index = larger;
}

void index_close(struct record *record)
{
    if (record->index.buckets) {
        record_release(record->index.buckets,
                       bucket_count(&record->index) * sizeof(struct format_slot *));
    }
}
