/* A growing run of bytes, and a hash table keyed by a number. Both start as zeros. */
#ifndef MEMTALLY_FLEET_CONTAINERS_H
#define MEMTALLY_FLEET_CONTAINERS_H

#include <stddef.h>
#include <stdint.h>

struct bytes {
    char *data;
    size_t size;
    size_t room;
};

/* Makes room for `more` bytes and a terminator, and returns where they would go. */
__attribute__((returns_nonnull)) char *bytes_reserve(struct bytes *bytes, size_t more);
/* What has been added is always followed by a zero byte. */
void bytes_add(struct bytes *bytes, const void *data, size_t size);
__attribute__((format(printf, 2, 3))) void bytes_print(struct bytes *bytes, const char *format,
                                                       ...);

/* Items lie in an array, in the order of their adding. Each begins with its int64_t key. */
struct table {
    void *items;
    size_t count;
    uint32_t *slots;
    size_t slot_count;
};

/* The item with this key, which is zeroed if it is new. It moves when another is added. */
__attribute__((returns_nonnull)) void *table_item(struct table *table, int64_t key,
                                                  size_t item_size);
/* Puts the items in order of key. None can be looked up afterwards. */
void table_sort(struct table *table, size_t item_size);
void table_free(struct table *table);

/* Stored keys are made with these, so their values must never change. */
uint64_t hash_number(uint64_t hash, uint64_t number);
uint64_t hash_text(uint64_t hash, const char *text, size_t length);

#endif
