#ifndef MEMTALLY_SUPPORT_HASH_H
#define MEMTALLY_SUPPORT_HASH_H

#include <stdint.h>

#define HASH_MULTIPLIER UINT64_C(0x9E3779B97F4A7C15)

/* Folds `word` into a running hash, whose top bits are the best. Start each kind from its own seed.
 */
static inline uint64_t hash_word(uint64_t hash, uint64_t word)
{
    return (((hash << 29) | (hash >> 35)) ^ word) * HASH_MULTIPLIER;
}

#endif
