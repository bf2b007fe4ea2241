#include "fleet/containers.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"

char *bytes_reserve(struct bytes *bytes, size_t more)
{
    if (!bytes->data || bytes->size + more >= bytes->room) {
        bytes->room = 2 * (bytes->size + more) + 1;
        bytes->data = must(realloc(bytes->data, bytes->room));
    }
    return bytes->data + bytes->size;
}

void bytes_add(struct bytes *bytes, const void *data, size_t size)
{
    *(char *)mempcpy(bytes_reserve(bytes, size), data, size) = '\0';
    bytes->size += size;
}

void bytes_print(struct bytes *bytes, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    bytes_add(bytes, must(length < 0 ? NULL : text), (size_t)length);
    free(text);
}

uint64_t hash_number(uint64_t hash, uint64_t number)
{
    hash = (hash ^ number ^ (number >> 32)) * UINT64_C(0x9E3779B97F4A7C15) + 1;
    hash = (hash ^ (hash >> 29)) * UINT64_C(0xD1342543DE82EF95);
    return hash ^ (hash >> 32);
}

uint64_t hash_text(uint64_t hash, const char *text, size_t length)
{
    hash = hash_number(hash, length);
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, text + at, length - at < sizeof word ? length - at : sizeof word);
        hash = hash_number(hash, word);
    }
    return hash;
}

static int64_t *item_at(const struct table *table, size_t index, size_t item_size)
{
    return (int64_t *)((char *)table->items + index * item_size);
}

/* A slot holds an item's index plus 1. */
static uint32_t *find_slot(const struct table *table, int64_t key, size_t item_size)
{
    for (size_t at = hash_number(0, (uint64_t)key);; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot || *item_at(table, *slot - 1, item_size) == key) {
            return slot;
        }
    }
}

void *table_item(struct table *table, int64_t key, size_t item_size)
{
    if (2 * table->count >= table->slot_count) {
        free(table->slots);
        table->slot_count = table->slot_count ? 2 * table->slot_count : 64;
        table->slots = must_allocate(table->slot_count, sizeof *table->slots);
        for (uint32_t at = 0; at < table->count; at++) {
            *find_slot(table, *item_at(table, at, item_size), item_size) = at + 1;
        }
    }
    uint32_t *slot = find_slot(table, key, item_size);
    if (!*slot) {
        table->items = must_grow(table->items, table->count, item_size);
        *item_at(table, table->count, item_size) = key;
        *slot = (uint32_t)++table->count;
    }
    return item_at(table, *slot - 1, item_size);
}

static int by_key(const void *left, const void *right)
{
    int64_t first = *(const int64_t *)left;
    int64_t second = *(const int64_t *)right;
    return (first > second) - (first < second);
}

void table_sort(struct table *table, size_t item_size)
{
    if (table->count) {
        qsort(table->items, table->count, item_size, by_key);
    }
}

void table_free(struct table *table)
{
    free(table->items);
    free(table->slots);
    *table = (struct table){0};
}
