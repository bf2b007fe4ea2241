/*
 * The table of what the driver has given out. Physical memory lasts while any handle or mapping
 * refers to it, and any other allocation is the case of one mapping and no handle.
 */
#include "capture/cuda/cuda.h"
#include "capture/python/python.h"
#include "capture/site.h"
#include "record/ranges.h"

/* A row's address while its memory is not mapped: this, plus its serial. No pointer has it. */
#define UNMAPPED (UINT64_C(1) << 63)

enum { CHUNK_BYTES = 65536 };

struct allocation {
    struct cuda_request request;
    uint64_t serial;
    uint64_t row_address;
    unsigned ledger;
    unsigned handles;
    unsigned mappings;
    struct allocation *next_free;
};

/* The values in `addresses` and `handles` point to allocations. */
static struct {
    struct ranges addresses;
    struct ranges handles;
    struct ranges registers[CUDA_REGISTERS];
    struct allocation *free;
} *table;

static _Atomic uint64_t serials;

void cuda_allocations_start(void)
{
    if (!table && !(table = capture_allocate_state(sizeof *table))) {
        process_note_gap("There was no memory for counting the CUDA driver's allocations.");
    }
}

bool cuda_allocations_are_ready(void)
{
    return table;
}

uint64_t cuda_ticket(void)
{
    return serials;
}

static struct allocation *allocation_of(const struct range *range)
{
    return range ? (struct allocation *)range->value : NULL;
}

static struct range *find_one(const struct ranges *ranges, cuda_word key)
{
    return ranges_find(ranges, key, key + 1);
}

static void recycle(struct allocation *allocation)
{
    allocation->next_free = table->free;
    table->free = allocation;
}

static struct allocation *take_allocation(struct record *record)
{
    struct allocation *chunk = table->free ? NULL : record_allocate(record, CHUNK_BYTES);
    for (size_t at = 0; chunk && at < CHUNK_BYTES / sizeof *chunk; at++) {
        recycle(&chunk[at]);
    }
    struct allocation *allocation = table->free;
    table->free = allocation ? allocation->next_free : NULL;
    return allocation;
}

/* An allocator that gives a segment back does not report its new size. */
static void shrink_pool(struct record *record, const struct allocation *segment)
{
    int ledger = cuda_ledger(segment->request.device, FORMAT_KIND_ARRAY);
    if (ledger < 0 || record->header->ledgers[segment->ledger].kind != FORMAT_KIND_POOL) {
        return;
    }
    struct format_pool *pool = &record->header->ledgers[ledger].pool;
    if (pool->reserved_bytes != FORMAT_UNKNOWN && pool->reserved_bytes >= segment->request.bytes) {
        pool->reserved_bytes -= segment->request.bytes;
    }
}

static void end_if_unused(struct record *record, struct allocation *allocation)
{
    if (!allocation->handles && !allocation->mappings) {
        record_untrack(record, allocation->ledger, allocation->row_address);
        shrink_pool(record, allocation);
        recycle(allocation);
    }
}

static void move_row(struct record *record, struct allocation *allocation, unsigned ledger,
                     uint64_t address)
{
    struct format_slot *slot = record_find(record, allocation->ledger, allocation->row_address);
    if (slot) {
        struct record_buffer buffer = record_buffer_of(slot);
        buffer.ledger = (uint8_t)ledger;
        buffer.address = address;
        if (ledger == allocation->ledger) {
            record_replace(record, slot, &buffer);
        } else {
            record_untrack(record, allocation->ledger, allocation->row_address);
            record_track(record, &buffer);
        }
    }
    allocation->ledger = ledger;
    allocation->row_address = address;
}

static void remove_mapping(struct record *record, struct range *range)
{
    struct allocation *allocation = allocation_of(range);
    bool holds_row = allocation->row_address == range->start;
    ranges_remove(&table->addresses, range);
    allocation->mappings--;
    if (holds_row && (allocation->handles || allocation->mappings)) {
        move_row(record, allocation, allocation->ledger, UNMAPPED | ++serials);
    }
    end_if_unused(record, allocation);
}

/* Whatever was there has been freed, by a thread that has yet to say so. */
static void clear_addresses(struct record *record, cuda_word address, uint64_t bytes)
{
    for (struct range *range; (range = ranges_find(&table->addresses, address, address + bytes));) {
        remove_mapping(record, range);
    }
}

static void drop_handles(struct record *record, struct range *range, unsigned count)
{
    struct allocation *allocation = allocation_of(range);
    if (!(allocation->handles -= count)) {
        ranges_remove(&table->handles, range);
    }
    end_if_unused(record, allocation);
}

/* `key` is the allocation's handle if it is physical, and otherwise its address. */
static void add(cuda_word key, const struct cuda_request *request, bool is_physical)
{
    int ledger = cuda_open_ledger(request->device, FORMAT_KIND_DRIVER);
    struct record_buffer buffer = {.bytes = request->bytes,
                                   .ledger = (uint8_t)ledger,
                                   .flags = is_physical ? FORMAT_SLOT_JOINS : 0};
    struct record *record = ledger >= 0 && request->bytes ? site_lock_for_array(&buffer) : NULL;
    if (!record) {
        return;
    }
    struct range *stale = is_physical ? find_one(&table->handles, key) : NULL;
    if (stale) {
        drop_handles(record, stale, allocation_of(stale)->handles);
    } else if (!is_physical) {
        clear_addresses(record, key, request->bytes);
    }
    struct allocation *allocation = take_allocation(record);
    if (allocation && ranges_add(is_physical ? &table->handles : &table->addresses, record, key,
                                 key + (is_physical ? 1 : request->bytes), (uintptr_t)allocation)) {
        uint64_t serial = ++serials;
        buffer.address = is_physical ? UNMAPPED | serial : key;
        buffer.label = record_string(record, request->label);
        *allocation = (struct allocation){*request,      serial,      buffer.address,
                                          buffer.ledger, is_physical, !is_physical};
        record_track(record, &buffer);
        cuda_thread.has_grown = true;
    }
    capture_unlock(record);
}

void cuda_add(cuda_word address, const struct cuda_request *request)
{
    add(address, request, false);
}

void cuda_add_physical(cuda_word handle, const struct cuda_request *request)
{
    add(handle, request, true);
}

void cuda_note_failure(const struct cuda_request *request)
{
    int ledger = cuda_open_ledger(request->device, FORMAT_KIND_DRIVER);
    if (ledger < 0) {
        return;
    }
    cuda_note_room(request->device);
    struct record_buffer buffer = {.bytes = request->bytes, .ledger = (uint8_t)ledger};
    struct record *record = site_lock_for_array(&buffer);
    if (record) {
        record_mark_failure(record, &buffer);
        capture_unlock(record);
    }
}

void cuda_map(cuda_word address, uint64_t bytes, cuda_word handle)
{
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    clear_addresses(record, address, bytes);
    /* A handle that is not known was imported, and its memory is another process's. */
    struct allocation *allocation = allocation_of(find_one(&table->handles, handle));
    if (allocation &&
        ranges_add(&table->addresses, record, address, address + bytes, (uintptr_t)allocation)) {
        allocation->mappings++;
        if (allocation->row_address & UNMAPPED) {
            move_row(record, allocation, allocation->ledger, address);
        }
        cuda_thread.has_grown = true;
    }
    capture_unlock(record);
}

void cuda_retain(cuda_word handle, cuda_word address)
{
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    struct allocation *allocation = allocation_of(find_one(&table->addresses, address));
    struct range *known = find_one(&table->handles, handle);
    if (allocation && !known && !allocation->handles) {
        allocation->handles =
            ranges_add(&table->handles, record, handle, handle + 1, (uintptr_t)allocation);
    } else if (allocation && allocation == allocation_of(known)) {
        allocation->handles++;
    }
    capture_unlock(record);
}

void cuda_release(uint64_t ticket, cuda_word handle)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        struct range *range = find_one(&table->handles, handle);
        if (range && allocation_of(range)->serial <= ticket) {
            drop_handles(record, range, 1);
        }
        capture_unlock(record);
    }
}

typedef void range_visitor(struct record *record, struct range *range, const void *context);

/* The visitor may remove the range that it is given. */
static void visit_between(struct record *record, uintptr_t start, uintptr_t end,
                          range_visitor *visit, const void *context)
{
    for (struct range *range;
         start < end && (range = ranges_find(&table->addresses, start, end));) {
        struct range found = *range;
        visit(record, range, context);
        visit_between(record, start, found.start, visit, context);
        start = found.end;
    }
}

static void visit_addresses(uintptr_t start, uint64_t bytes, range_visitor *visit,
                            const void *context)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        python_notice_exit(record);
        visit_between(record, start, start + bytes, visit, context);
        capture_unlock(record);
    }
}

static void free_if_older(struct record *record, struct range *range, const void *ticket)
{
    if (allocation_of(range)->serial <= *(const uint64_t *)ticket) {
        remove_mapping(record, range);
    }
}

void cuda_free(uint64_t ticket, cuda_word address)
{
    visit_addresses(address, 1, free_if_older, &ticket);
}

/* The addresses stay reserved, so no other thread can have been given them. */
void cuda_unmap(cuda_word address, uint64_t bytes)
{
    visit_addresses(address, bytes, free_if_older, &(uint64_t){UINT64_MAX});
}

struct context_end {
    uint64_t ticket;
    cuda_word context;
    int device;
};

static void free_if_in_context(struct record *record, struct range *range, const void *argument)
{
    const struct context_end *end = argument;
    const struct cuda_request *request = &allocation_of(range)->request;
    if (request->ends_with_context && request->context == end->context &&
        (end->context || request->context_device == end->device)) {
        free_if_older(record, range, &end->ticket);
    }
}

void cuda_end_context(uint64_t ticket, cuda_word context, int device)
{
    visit_addresses(0, UINTPTR_MAX, free_if_in_context,
                    &(struct context_end){ticket, context, device});
}

static void claim(struct record *record, struct range *range, const void *device)
{
    struct allocation *allocation = allocation_of(range);
    int ledger = cuda_ledger(*(const int *)device, FORMAT_KIND_POOL);
    if (allocation->request.device == *(const int *)device && (int)allocation->ledger != ledger) {
        move_row(record, allocation, (unsigned)ledger, allocation->row_address);
    }
}

RECORD_RARE void cuda_claim_for_pool(int device, cuda_word address, uint64_t bytes)
{
    cuda_thread.has_grown = false;
    if (cuda_open_ledger(device, FORMAT_KIND_POOL) >= 0) {
        visit_addresses(address, bytes, claim, &device);
    }
}

void cuda_register(enum cuda_register which, cuda_word handle, uint64_t value)
{
    struct record *record = capture_lock();
    if (record) {
        struct range *known = find_one(&table->registers[which], handle);
        if (known) {
            ranges_remove(&table->registers[which], known);
        }
        if (value) {
            ranges_add(&table->registers[which], record, handle, handle + 1, value);
        }
        capture_unlock(record);
    }
}

uint64_t cuda_registered(enum cuda_register which, cuda_word handle)
{
    uint64_t value = 0;
    struct record *record = capture_lock_if_open();
    if (record) {
        const struct range *known = find_one(&table->registers[which], handle);
        value = known ? known->value : 0;
        capture_unlock(record);
    }
    return value;
}
