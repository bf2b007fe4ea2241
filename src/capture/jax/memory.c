/*
 * The memory that XLA allocates for CPU devices. Whoever has allocated some asks for its address
 * before using it, which is when a waiting row gets that address, or a run's temp space gets a row.
 */
#include "capture/heap/heap.h"
#include "capture/jax/jax.h"

/* Memory whose row, if it has one, is under its real address. */
static struct jax_table located_memory;

static struct xla_ledgers ledgers;
static int heap_ledger = -1;

int jax_ledger(int device_number)
{
    return xla_ledger(&ledgers, "cpu", device_number);
}

bool jax_has_one_device(void)
{
    return ledgers.count == 1;
}

struct format_slot *jax_find_row(const struct record *record, uint64_t key)
{
    struct format_slot *slot = NULL;
    for (int at = 0; !slot && at < ledgers.count; at++) {
        slot = ledgers.plus_one[at] ? record_find(record, ledgers.plus_one[at] - 1U, key) : NULL;
    }
    return slot;
}

bool jax_owns(const struct jax_object *memory)
{
    return memory->methods[-1] == jax_classes.tables[JAX_MEMORY][-1];
}

static uint64_t address_of(const struct jax_object *memory)
{
    return JAX_REAL(uintptr_t, JAX_MEMORY_DATA, const void *)(memory);
}

static uint64_t bytes_of(const struct jax_object *memory)
{
    return JAX_REAL(size_t, JAX_MEMORY_BYTES, const void *)(memory);
}

static uint64_t pending_key_of(const struct jax_object *memory)
{
    return (uintptr_t)memory | CAPTURE_NO_ADDRESS;
}

static bool is_located(const struct jax_future *future)
{
    return !(future->kind & JAX_FUTURE_BITS) &&
           (future->state & JAX_FUTURE_BITS) == JAX_FUTURE_READY &&
           jax_is_marked(&future->value, &located_memory);
}

static uint64_t key_of(const struct jax_future *future)
{
    return is_located(future) ? address_of(&future->value) : pending_key_of(&future->value);
}

/* The run made this output's row before the buffer was seen. A peak may hold that very slot. */
static void describe(struct format_slot *slot, const struct record_buffer *row)
{
    record_publish(&slot->shape, row->shape);
    record_publish(&slot->site, row->site);
    record_publish(&slot->operation, row->operation);
    slot->role = row->role;
    slot->flags = row->flags;
    slot->writer_state = row->writer_state;
}

void jax_claim_memory(struct record *record, struct jax_future *future, struct record_buffer *row)
{
    row->address = key_of(future);
    row->writer_state = JAX_ROW_OF_BUFFER;
    if (!(row->address & CAPTURE_NO_ADDRESS)) {
        row->bytes = bytes_of(&future->value);
    }
    struct format_slot *slot = jax_find_row(record, row->address);
    bool is_donated = slot && slot->writer_state == JAX_ROW_OF_BUFFER;
    if (jax_dispatch && !is_donated) {
        jax_runs_note_output(record, row->address, row->site);
    }
    if (slot && slot->writer_state == JAX_ROW_OF_RUN) {
        describe(slot, row);
        if (slot->ledger == row->ledger) {
            return;
        }
    }
    if (slot && slot->ledger != row->ledger) {
        record_untrack(record, slot->ledger, slot->address);
    }
    record_track(record, row);
}

void jax_release_memory(struct record *record, struct jax_future *future)
{
    const struct format_slot *slot = jax_find_row(record, key_of(future));
    /* If other buffers wrap the memory, its row stays until it is freed. */
    if (!slot || claims_cover_loan(slot->address)) {
        return;
    }
    struct record_buffer block = {.address = slot->address,
                                  .bytes = slot->bytes,
                                  .site = slot->site,
                                  .ledger = (uint8_t)heap_ledger};
    record_untrack(record, slot->ledger, slot->address);
    /* It is no array any more, but queued work or an exported view may hold on to it. */
    if (block.bytes >= heap_threshold && !(block.address & CAPTURE_NO_ADDRESS) &&
        heap_ledger >= 0 && (jax_runs_are_queued() || claims_is_lent(block.address))) {
        record_track(record, &block);
    }
}

void jax_lend_memory(struct record *record, const struct jax_future *future)
{
    if (is_located(future)) {
        uint64_t address = address_of(&future->value);
        claims_lend(record, address, address + bytes_of(&future->value));
    }
}

static void locate(struct record *record, struct jax_object *memory, uint64_t address)
{
    jax_mark(memory, &located_memory);
    uint64_t key = pending_key_of(memory);
    uint64_t bytes = bytes_of(memory);
    jax_run_takes_span(record, key);
    struct format_slot *slot = jax_find_row(record, key);
    if (!slot) {
        jax_run_meets_memory(record, address, bytes);
        return;
    }
    if (slot->bytes == bytes) {
        record_move(record, slot, address);
    } else {
        struct record_buffer row = record_buffer_of(slot);
        row.address = address;
        row.bytes = bytes;
        slot = record_replace(record, slot, &row);
    }
    if (slot) {
        jax_run_meets_buffer(record, slot, true);
    }
}

static uint64_t first_use(struct jax_object *memory)
{
    uint64_t address = address_of(memory);
    struct record *record = capture_lock();
    if (record) {
        if (!jax_is_marked(memory, &located_memory)) {
            locate(record, memory, address);
        }
        capture_unlock(record);
    }
    return address;
}

static uint64_t later_use(struct jax_object *memory)
{
    uint64_t address = address_of(memory);
    struct record *record = jax_run_needs_device() ? capture_lock_if_open() : NULL;
    if (record) {
        const struct format_slot *slot = jax_find_row(record, address);
        if (slot && slot->writer_state == JAX_ROW_OF_BUFFER) {
            jax_run_meets_buffer(record, slot, false);
        }
        capture_unlock(record);
    }
    return address;
}

/* These blocks are arrays and temp space, so the heap's hooks are told to pass. */
static uintptr_t *allocate(uintptr_t *result, void *allocator, size_t bytes, size_t alignment)
{
    bool was_busy = capture_thread.busy;
    capture_thread.busy = true;
    JAX_REAL(void, JAX_ALLOCATOR_ALLOCATE, void *, void *, size_t, size_t)
    (result, allocator, bytes, alignment);
    capture_thread.busy = was_busy;
    jax_runs_note_allocation(bytes, *result == JAX_STATUS_OK);
    return result;
}

static void dispose_of_block(struct jax_object *block)
{
    uint64_t address = JAX_REAL(uintptr_t, JAX_BLOCK_DATA, void *)(block);
    struct record *record = capture_lock_if_open();
    if (record) {
        const struct format_slot *slot = jax_find_row(record, address);
        if (slot) {
            record_untrack(record, slot->ledger, address);
        }
        claims_end_loan(address);
        if (heap_ledger >= 0) {
            record_untrack(record, (unsigned)heap_ledger, address);
        }
        capture_unlock(record);
    }
    JAX_REAL(void, JAX_BLOCK_DISPOSE, void *)(block);
}

void jax_watch_memory(void)
{
    jax_ledger(0);
    if (heap_threshold != SIZE_MAX) {
        heap_ledger = process_ledger("host", FORMAT_KIND_HEAP);
    }
    jax_copy_table(&located_memory, JAX_MEMORY);
    located_memory.methods[jax_classes.slots[JAX_MEMORY_DATA]] = later_use;
    jax_hook(JAX_BLOCK_DISPOSE, dispose_of_block);
    jax_hook(JAX_MEMORY_DATA, first_use);
    jax_hook(JAX_ALLOCATOR_ALLOCATE, allocate);
}
