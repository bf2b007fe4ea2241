/* Reading a record's GPUs, for the supervisor, the capture library and the analysis alike. */
#ifndef MEMTALLY_WATCH_GPU_FORMAT_H
#define MEMTALLY_WATCH_GPU_FORMAT_H

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "watch/format.h"

static inline bool gpu_has_uuid(const uint8_t uuid[FORMAT_UUID_BYTES])
{
    static const uint8_t none[FORMAT_UUID_BYTES];
    return memcmp(uuid, none, sizeof none) != 0;
}

enum { GPU_UUID_TEXT_BYTES = 41 };

/* "GPU-6f1c...", or the same with "MIG". Returns `text`. */
static inline const char *gpu_uuid_text(const char *prefix, const uint8_t uuid[FORMAT_UUID_BYTES],
                                        char text[GPU_UUID_TEXT_BYTES])
{
    int length = snprintf(text, sizeof "GPU", "%s", prefix);
    for (size_t at = 0; at < FORMAT_UUID_BYTES; at++) {
        bool starts_group = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
        length += sprintf(text + length, "%s%02x", starts_group ? "-" : "", uuid[at]);
    }
    return text;
}

static inline uint64_t gpu_live_bytes(const struct format_ledger *ledger)
{
    return ledger->totals[ledger->totals[1].event > ledger->totals[0].event].live_bytes;
}

/* What the driver has given a process on the device of `driver`, by the process's own record. */
static inline uint64_t gpu_recorded_bytes(const struct format_header *record,
                                          const struct format_ledger *driver)
{
    uint64_t bytes = gpu_live_bytes(driver);
    for (uint32_t at = 0; at < record->ledger_count && at < FORMAT_MAX_LEDGERS; at++) {
        const struct format_ledger *ledger = &record->ledgers[at];
        if (ledger->kind == FORMAT_KIND_POOL &&
            strncmp(ledger->device, driver->device, sizeof ledger->device) == 0) {
            bytes += gpu_live_bytes(ledger);
        }
    }
    return bytes;
}

/* A figure from `reading`, moved by what the process has since taken or given back. */
static inline uint64_t gpu_carry(uint64_t figure, const struct watch_gpu_reading *reading,
                                 uint64_t recorded_bytes)
{
    if (figure == FORMAT_UNKNOWN) {
        return FORMAT_UNKNOWN;
    }
    uint64_t raised = figure + recorded_bytes;
    return raised > reading->recorded_bytes ? raised - reading->recorded_bytes : 0;
}

#endif
