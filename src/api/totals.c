/* The calls that ask for figures. */
#include <stdio.h>
#include <string.h>

#include "api/api.h"

bool api_selects(const struct record *record, unsigned ledger, const char *device)
{
    const struct format_ledger *stored = &record->header->ledgers[ledger];
    if (!device) {
        return record->ledgers[ledger].sum == RECORD_SUM_ARRAYS;
    }
    /* JAX and PyTorch print the first CPU with a number. */
    const char *name = strcmp(device, "cpu:0") == 0 ? "cpu" : device;
    return stored->kind == FORMAT_KIND_ARRAY && strcmp(stored->device, name) == 0;
}

static int find_ledger(const struct record *record, const char *device)
{
    for (unsigned ledger = 0; ledger < record->ledger_count; ledger++) {
        if (api_selects(record, ledger, device)) {
            return (int)ledger;
        }
    }
    return MEMTALLY_ERROR_NO_DEVICE;
}

bool api_knows_device(const struct record *record, const char *device)
{
    return !device || find_ledger(record, device) >= 0;
}

static int64_t ask(const char *device, bool for_peak)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    int64_t answer;
    if (!device) {
        answer = (int64_t)(for_peak ? record->marks[FORMAT_MARK_ARRAY_PEAK].bytes
                                    : record->sums[RECORD_SUM_ARRAYS].bytes);
    } else if ((answer = find_ledger(record, device)) >= 0) {
        const struct record_ledger *ledger = &record->ledgers[answer];
        answer = (int64_t)(for_peak ? ledger->peak.bytes : ledger->live_bytes);
    }
    process_unlock(record);
    return answer;
}

int64_t memtally_live_bytes(const char *device)
{
    return ask(device, false);
}

int64_t memtally_peak_bytes(const char *device)
{
    return ask(device, true);
}

static void fill_stats(const struct record *record, const char *device,
                       struct memtally_stats *stats)
{
    static const struct format_pool unknown = {FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN,
                                               FORMAT_UNKNOWN, FORMAT_UNKNOWN};
    const struct format_pool *pool = &unknown;
    stats->peak_bytes_in_use = (int64_t)record->marks[FORMAT_MARK_ARRAY_PEAK].bytes;
    for (unsigned number = 0; number < record->ledger_count; number++) {
        if (!api_selects(record, number, device)) {
            continue;
        }
        const struct record_ledger *ledger = &record->ledgers[number];
        const struct format_ledger *stored = &record->header->ledgers[number];
        stats->bytes_in_use += (int64_t)ledger->live_bytes;
        stats->live_count += (int64_t)ledger->live_count;
        stats->num_allocs += (int64_t)ledger->allocations;
        if ((int64_t)stored->largest_bytes > stats->largest_alloc_size) {
            stats->largest_alloc_size = (int64_t)stored->largest_bytes;
        }
        if (device) {
            stats->peak_bytes_in_use = (int64_t)ledger->peak.bytes;
            pool = &stored->pool;
        }
    }
    stats->bytes_limit = api_figure(pool->limit_bytes);
    stats->largest_free_block_bytes = api_figure(pool->largest_free_bytes);
    stats->pool_bytes = api_figure(pool->reserved_bytes);
    stats->peak_pool_bytes = api_figure(pool->peak_reserved_bytes);
    stats->pool_bytes_in_use = api_figure(pool->in_use_bytes);
}

int memtally_memory_stats(const char *device, struct memtally_stats *stats)
{
    if (!stats || !API_REACHES(stats, struct memtally_stats, pool_bytes_in_use)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    bool known = api_knows_device(record, device);
    if (known) {
        *stats = (struct memtally_stats){.struct_size = stats->struct_size};
        fill_stats(record, device, stats);
    }
    process_unlock(record);
    return known ? MEMTALLY_OK : MEMTALLY_ERROR_NO_DEVICE;
}

int memtally_gap(size_t index, char *buffer, size_t size)
{
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    const char *sentence = index < record->header->gap_count ? record->header->gaps[index] : "";
    int length = buffer ? snprintf(buffer, size, "%s", sentence) : (int)strlen(sentence);
    process_unlock(record);
    return length;
}
