#include "analysis/dictionary.h"

#include <stdlib.h>
#include <string.h>

#include "support/hash.h"
#include "support/memory.h"

struct dictionary_entry {
    uint32_t hash;
    uint32_t bytes;
    uint64_t words[];
};

static uint32_t hash_of(const unsigned char *key, size_t bytes)
{
    uint64_t hash = bytes;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, key + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        hash = hash_word(hash, word);
    }
    return (uint32_t)(hash >> 32);
}

static uint32_t *find_bucket(const struct dictionary *dictionary, uint32_t hash, const void *key,
                             size_t bytes)
{
    size_t mask = ((size_t)1 << dictionary->bucket_bits) - 1;
    for (size_t at = hash >> (32 - dictionary->bucket_bits);; at = (at + 1) & mask) {
        uint32_t *bucket = &dictionary->buckets[at];
        const struct dictionary_entry *entry = *bucket ? dictionary->entries[*bucket - 1] : NULL;
        if (!entry || (entry->hash == hash && entry->bytes == bytes &&
                       memcmp(entry->words, key, bytes) == 0)) {
            return bucket;
        }
    }
}

static void grow(struct dictionary *dictionary)
{
    free(dictionary->buckets);
    dictionary->bucket_bits += 2;
    dictionary->buckets = must_allocate((size_t)1 << dictionary->bucket_bits, sizeof(uint32_t));
    for (uint32_t at = 0; at < dictionary->count; at++) {
        const struct dictionary_entry *entry = dictionary->entries[at];
        *find_bucket(dictionary, entry->hash, entry->words, entry->bytes) = at + 1;
    }
}

uint32_t dictionary_add(struct dictionary *dictionary, const void *key, size_t bytes)
{
    if (!dictionary->buckets || (2 * dictionary->count) >> dictionary->bucket_bits) {
        grow(dictionary);
    }
    uint32_t hash = hash_of(key, bytes);
    uint32_t *bucket = find_bucket(dictionary, hash, key, bytes);
    if (!*bucket) {
        struct dictionary_entry *entry = must_allocate(1, sizeof *entry + bytes + 1);
        *entry = (struct dictionary_entry){hash, (uint32_t)bytes};
        memcpy(entry->words, key, bytes);
        *APPEND(dictionary->entries, dictionary->count) = entry;
        *bucket = (uint32_t)dictionary->count;
    }
    return *bucket - 1;
}

uint32_t dictionary_add_text(struct dictionary *dictionary, const char *text)
{
    return dictionary_add(dictionary, text ? text : "", text ? strlen(text) : 0);
}

const void *dictionary_key(const struct dictionary *dictionary, size_t number)
{
    return dictionary->entries[number]->words;
}

void dictionary_free(struct dictionary *dictionary)
{
    for (size_t at = 0; at < dictionary->count; at++) {
        free(dictionary->entries[at]);
    }
    free(dictionary->entries);
    free(dictionary->buckets);
    *dictionary = (struct dictionary){0};
}
