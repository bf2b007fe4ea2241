/* Numbers distinct keys from 0, in the order in which they are first seen. Zeroed, it is empty. */
#ifndef MEMTALLY_ANALYSIS_DICTIONARY_H
#define MEMTALLY_ANALYSIS_DICTIONARY_H

#include <stddef.h>
#include <stdint.h>

struct dictionary {
    struct dictionary_entry **entries;
    size_t count;
    /* Each is one more than a number, or 0. */
    uint32_t *buckets;
    unsigned bucket_bits;
};

/* The key is copied. It is new if its number is the count before the call. */
uint32_t dictionary_add(struct dictionary *dictionary, const void *key, size_t bytes);
/* NULL is taken as "". */
uint32_t dictionary_add_text(struct dictionary *dictionary, const char *text);
/* A key's copy, which is aligned and followed by a zero byte. */
const void *dictionary_key(const struct dictionary *dictionary, size_t number);
void dictionary_free(struct dictionary *dictionary);

#endif
