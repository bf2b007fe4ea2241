/* A plugin's devices: their names, and what their allocators say of themselves. */
#include <ctype.h>
#include <string.h>

#include "capture/pjrt/pjrt.h"

/* A CPU plugin's aligned blocks are its buffers, whose addresses cannot be had without waiting. */
static void keep_out_of_heap(const struct plugin *plugin)
{
    static void *real;
    struct object library;
    if (objects_preloaded() && objects_find(plugin->real[pjrt_Buffer_Destroy], &library) &&
        (real = objects_symbol_after_us("posix_memalign"))) {
        object_patch(&library, &(struct hook)HOOK("posix_memalign", real, real), 1);
    }
}

void pjrt_meet_client(struct plugin *plugin, void *client)
{
    if (plugin->has_platform) {
        return;
    }
    struct pjrt_question name = pjrt_ask(plugin, pjrt_Client_PlatformName, client);
    if (!name.count) {
        name.pointer = "pjrt";
        name.count = strlen(name.pointer);
    }
    for (size_t at = 0; at < name.count && at + 1 < sizeof plugin->platform; at++) {
        plugin->platform[at] = (char)tolower(((const unsigned char *)name.pointer)[at]);
    }
    if ((plugin->is_cpu = strcmp(plugin->platform, "cpu") == 0)) {
        keep_out_of_heap(plugin);
    }
    plugin->has_platform = true;
}

int pjrt_ledger_of(struct plugin *plugin, void *device)
{
    if (!device || !plugin->has_platform) {
        return -1;
    }
    int number = pjrt_ask(plugin, pjrt_Device_LocalHardwareId, device).number;
    int ledger = xla_ledger(&plugin->ledgers, plugin->platform, number < 0 ? 0 : number);
    if (ledger >= 0) {
        atomic_store_explicit(&plugin->latest_ledger, ledger, memory_order_relaxed);
    }
    return ledger;
}

static uint64_t figure_of(struct pjrt_optional figure)
{
    return figure.is_set && figure.value >= 0 ? (uint64_t)figure.value : FORMAT_UNKNOWN;
}

void pjrt_refresh_statistics(struct plugin *plugin, void *device)
{
    int ledger = plugin->lacks_statistics ? -1 : pjrt_ledger_of(plugin, device);
    if (ledger < 0) {
        return;
    }
    struct pjrt_memory_stats stats = {.device = device};
    if (!pjrt_try(plugin, pjrt_Device_MemoryStats, &stats, sizeof stats)) {
        plugin->lacks_statistics = true;
        return;
    }
    /* XLA's GPU allocator gives 0 for this, however empty its pool is. */
    stats.largest_free_block_bytes.is_set &= stats.largest_free_block_bytes.value != 0;
    struct format_pool pool = {
        .in_use_bytes = figure_of((struct pjrt_optional){stats.bytes_in_use, true}),
        .reserved_bytes = figure_of(stats.pool_bytes),
        .limit_bytes = figure_of(stats.bytes_limit),
        .largest_free_bytes = figure_of(stats.largest_free_block_bytes),
    };
    struct record *record = capture_lock();
    if (record) {
        record_set_pool(record, (unsigned)ledger, &pool);
        capture_unlock(record);
    }
}

void *pjrt_hook_create_client(struct plugin *plugin, struct pjrt_client_create *arguments)
{
    void *error = plugin->real[pjrt_Client_Create](arguments);
    if (!error && PJRT_REACHES(arguments, client)) {
        pjrt_meet_client(plugin, arguments->client);
    }
    return error;
}
