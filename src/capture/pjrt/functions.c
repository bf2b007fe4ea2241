/* Compiled functions by name. The table only grows, so it needs no lock. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/pjrt/shared.h"

enum { TABLE_BITS = 13, MOST_FUNCTIONS = 1 << (TABLE_BITS - 1), NAME_SEED = 0x666E };

static const char JIT_PREFIX[] = "jit_";
static const char OVERFLOW_NAME[] = "(other functions)";

bool xla_framework_opens_spans;

static struct xla_function *_Atomic table[1 << TABLE_BITS];
static _Atomic unsigned function_count;

static uint64_t key_of(const char *name, size_t length)
{
    uint64_t key = NAME_SEED + length;
    for (size_t at = 0; at < length; at++) {
        key = hash_word(key, (unsigned char)name[at]);
    }
    return key;
}

static struct xla_function *make(const char *name, size_t length, uint64_t key)
{
    struct xla_function *function = calloc(1, sizeof *function);
    if (function) {
        function->key = key;
        snprintf(function->name, sizeof function->name, "%.*s", (int)length, name);
        memtally_model_open(function->name, &function->model);
    }
    return function;
}

static const struct xla_function *find(const char *name, size_t length, bool may_add)
{
    uint64_t key = key_of(name, length);
    for (size_t at = key >> (64 - TABLE_BITS);; at = (at + 1) % CAPTURE_COUNT(table)) {
        struct xla_function *function = table[at];
        if (!function) {
            struct xla_function *made = may_add ? make(name, length, key) : NULL;
            if (!made || atomic_compare_exchange_strong(&table[at], &function, made)) {
                function_count += made != NULL;
                return made;
            }
            memtally_model_close(made->model);
            free(made);
        }
        if (function->key == key) {
            return function;
        }
    }
}

const struct xla_function *xla_function_named(const char *name, size_t length)
{
    size_t prefix = strlen(JIT_PREFIX);
    if (length > prefix && memcmp(name, JIT_PREFIX, prefix) == 0) {
        name += prefix;
        length -= prefix;
    }
    const struct xla_function *function = find(name, length, function_count < MOST_FUNCTIONS);
    return function ? function : find(OVERFLOW_NAME, strlen(OVERFLOW_NAME), true);
}

format_ref xla_store_function(struct record *record, const struct xla_function *function)
{
    format_ref name = function ? record_recall(record, function->key) : 0;
    if (function && !name) {
        record_remember(record, function->key, name = record_string(record, function->name));
    }
    return name;
}

int64_t xla_compile_begin(const struct xla_function *function)
{
    return function ? memtally_compile_begin(function->model) : 0;
}

int64_t xla_execute_begin(const struct xla_function *function)
{
    return function ? memtally_execute_begin(function->model) : 0;
}
