/* XLA's element types and devices, as memtally names them. */
#include <stdio.h>
#include <string.h>

#include "capture/pjrt/shared.h"

enum { SHAPE_SEED = 0x786C, DOUBTFUL_BYTES = 64 << 20 };

/* The dtype, its bits, and its numbers in xla::PrimitiveType and PJRT_Buffer_Type. */
// clang-format off
#define ELEMENTS(X) \
    X(bool, 8, 1, 1) X(int8, 8, 2, 2) X(int16, 16, 3, 3) X(int32, 32, 4, 4) X(int64, 64, 5, 5) \
    X(uint8, 8, 6, 6) X(uint16, 16, 7, 7) X(uint32, 32, 8, 8) X(uint64, 64, 9, 9) \
    X(float16, 16, 10, 10) X(float32, 32, 11, 11) X(float64, 64, 12, 12) X(bfloat16, 16, 16, 13) \
    X(complex64, 64, 15, 14) X(complex128, 128, 18, 15) X(token, 0, 17, 23) \
    X(float8_e5m2, 8, 19, 16) X(float8_e4m3fn, 8, 20, 17) X(float8_e4m3b11fnuz, 8, 23, 18) \
    X(float8_e5m2fnuz, 8, 24, 19) X(float8_e4m3fnuz, 8, 25, 20) X(float8_e4m3, 8, 28, 26) \
    X(float8_e3m4, 8, 29, 27) X(float8_e8m0fnu, 8, 33, 28) X(float4_e2m1fn, 4, 32, 29) \
    X(int4, 4, 21, 21) X(uint4, 4, 22, 22) X(int2, 2, 26, 24) X(uint2, 2, 27, 25)
// clang-format on

#define BY_PRIMITIVE(name, bits, primitive, pjrt) [primitive] = {#name, bits},
#define BY_PJRT(name, bits, primitive, pjrt) [pjrt] = {#name, bits},

static const struct xla_element PRIMITIVE_TYPES[] = {[35] = {"float6_e3m2fn", 6},
                                                     {"float6_e2m3fn", 6},
                                                     {"float8_e5m3fnu", 8},
                                                     ELEMENTS(BY_PRIMITIVE)};
static const struct xla_element PJRT_TYPES[] = {ELEMENTS(BY_PJRT)};

const struct xla_element *xla_element_of_primitive(int number)
{
    return &PRIMITIVE_TYPES[(size_t)number < CAPTURE_COUNT(PRIMITIVE_TYPES) ? number : 0];
}

const struct xla_element *xla_element_of_pjrt(int number)
{
    return &PJRT_TYPES[(size_t)number < CAPTURE_COUNT(PJRT_TYPES) ? number : 0];
}

format_ref xla_store_shape(struct record *record, const struct xla_shape *shape)
{
    uint64_t key = hash_word(SHAPE_SEED, (uintptr_t)shape->element);
    for (size_t at = 0; at < shape->rank; at++) {
        key = hash_word(key, (uint64_t)shape->dimensions[at]);
    }
    format_ref stored = record_recall(record, key);
    if (!stored) {
        static const int64_t SCALAR[1];
        stored = record_shape(record, record_string(record, shape->element->dtype),
                              shape->rank ? shape->dimensions : SCALAR, shape->rank);
        record_remember(record, key, stored);
    }
    return stored;
}

uint64_t xla_shape_bytes(const struct xla_shape *shape)
{
    uint64_t bits = shape->element->bits;
    for (size_t at = 0; at < shape->rank; at++) {
        bits *= (uint64_t)shape->dimensions[at];
    }
    return (bits + 7) / 8;
}

bool xla_fits_in_memory(uint64_t bytes)
{
    int64_t remaining = bytes < DOUBTFUL_BYTES ? MEMTALLY_UNKNOWN : memtally_remaining_memory(NULL);
    return remaining == MEMTALLY_UNKNOWN || bytes <= (uint64_t)remaining;
}

int xla_ledger(struct xla_ledgers *ledgers, const char *platform, int number)
{
    bool has_room = (size_t)number < FORMAT_MAX_LEDGERS;
    if (has_room && RECORD_LIKELY(ledgers->plus_one[number])) {
        return ledgers->plus_one[number] - 1;
    }
    char device[FORMAT_DEVICE_BYTES] = "cpu";
    if (number || strcmp(platform, "cpu") != 0) {
        snprintf(device, sizeof device, "%.19s:%d", platform, number);
    }
    int ledger = has_room ? process_ledger(device, FORMAT_KIND_ARRAY) : -1;
    if (ledger < 0) {
        process_note_gap("There are more XLA devices than a record holds, so the arrays of some "
                         "are not counted.");
        return -1;
    }
    for (int count = ledgers->count; count <= number;) {
        atomic_compare_exchange_weak(&ledgers->count, &count, number + 1);
    }
    ledgers->plus_one[number] = (uint8_t)(ledger + 1);
    return ledger;
}
