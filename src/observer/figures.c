#include "observer/figures.h"

#include <string.h>

#define UNKNOWN MEMTALLY_UNKNOWN

struct observer_counts counts_none(void)
{
    return (struct observer_counts){
        .growth_bytes = UNKNOWN,
        .pool_in_use_bytes = UNKNOWN,
        .pool_reserved_bytes = UNKNOWN,
        .pool_growth_bytes = UNKNOWN,
        .pool_growth_execution = UNKNOWN,
    };
}

/* A damaged record may hold any numbers. */
static void add_to(int64_t *sum, int64_t more)
{
    if (more > 0 && __builtin_add_overflow(*sum, more, sum)) {
        *sum = INT64_MAX;
    }
}

void counts_add(struct observer_counts *sum, const struct observer_counts *more)
{
    if (more->compiles > 0 && (!sum->compiles || more->first_compile_at < sum->first_compile_at)) {
        sum->first_compile_at = more->first_compile_at > 0 ? more->first_compile_at : 0;
    }
    raise_to(&sum->last_compile_at, more->last_compile_at);
    add_to(&sum->compiles, more->compiles);
    add_to(&sum->compile_rounds, more->compile_rounds);
    add_to(&sum->executions, more->executions);
    add_to(&sum->failures, more->failures);
    raise_to(&sum->peak_array_bytes, more->peak_array_bytes);
    raise_to(&sum->peak_block_bytes, more->peak_block_bytes);
    raise_to(&sum->growth_bytes, more->growth_bytes);
    raise_to(&sum->pool_rise_bytes, more->pool_rise_bytes);
    if (more->pool_reserved_bytes > sum->pool_reserved_bytes) {
        sum->pool_reserved_bytes = more->pool_reserved_bytes;
        sum->pool_in_use_bytes = more->pool_in_use_bytes;
    }
    if (more->pool_growth_bytes > sum->pool_growth_bytes) {
        sum->pool_growth_bytes = more->pool_growth_bytes;
        sum->pool_growth_execution = more->pool_growth_execution;
    }
}

static bool has_ledger(const struct format_header *header, enum format_kind kind)
{
    for (uint32_t at = 0; at < header->ledger_count && at < FORMAT_MAX_LEDGERS; at++) {
        if (header->ledgers[at].kind == kind) {
            return true;
        }
    }
    return false;
}

bool figures_cover_arrays(const struct format_header *header)
{
    return has_ledger(header, FORMAT_KIND_ARRAY);
}

bool figures_cover_blocks(const struct format_header *header)
{
    return has_ledger(header, FORMAT_KIND_HEAP) || has_ledger(header, FORMAT_KIND_MAPPING);
}

struct memtally_event event_blank(uint64_t process_id, uint32_t pid,
                                  const struct observer_labels *labels)
{
    struct memtally_event event = {
        .process_id = process_id,
        .pid = pid,
        .weight = 1,
        .count = 1,
        .executions = UNKNOWN,
        .duration_ns = UNKNOWN,
        .remaining_at_load_bytes = UNKNOWN,
        .before = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN},
        .after = {UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN},
        .peak_array_bytes = UNKNOWN,
        .peak_block_bytes = UNKNOWN,
        .peak_resident_bytes = UNKNOWN,
        .pool_in_use_bytes = UNKNOWN,
        .pool_reserved_bytes = UNKNOWN,
    };
    memcpy(event.release, labels->release, sizeof event.release - 1);
    memcpy(event.device_class, labels->device_class, sizeof event.device_class - 1);
    memcpy(event.tags, labels->tags, sizeof event.tags - 1);
    return event;
}

void event_set_load(struct memtally_event *event, const struct observer_load *load)
{
    event->load_id = load->id;
    event->load_weight = load->weight;
    event->executions = load->counts.executions;
    event->remaining_at_load_bytes = load->remaining_bytes;
    event->pool_in_use_bytes = load->counts.pool_in_use_bytes;
    event->pool_reserved_bytes = load->counts.pool_reserved_bytes;
}

void event_make_final(struct memtally_event *event, const struct observer_cell *load)
{
    event_set_load(event, &load->load);
    event->event_id = load->key;
    event->kind = MEMTALLY_EVENT_UNLOAD;
    event->reason = MEMTALLY_REASON_FINAL_COUNT;
    event->success = event->should_log = true;
    event->weight = load->load.weight;
    event->peak_array_bytes = load->load.counts.peak_array_bytes;
    event->peak_block_bytes = load->load.counts.peak_block_bytes;
    memcpy(event->name, load->name, sizeof event->name - 1);
}

void event_mask(struct memtally_event *event, const struct format_header *header)
{
    if (!figures_cover_arrays(header)) {
        event->before.array_bytes = event->after.array_bytes = event->peak_array_bytes = UNKNOWN;
    }
    if (!figures_cover_blocks(header)) {
        event->before.block_bytes = event->after.block_bytes = event->peak_block_bytes = UNKNOWN;
    }
}
