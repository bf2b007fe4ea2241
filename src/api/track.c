/* The calls that tell memtally what happens. */
#include <string.h>

#include "api/api.h"

int memtally_ledger(const char *device, enum memtally_kind kind)
{
    if (!device || !*device || (unsigned)kind > MEMTALLY_DRIVER) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    if (strlen(device) >= FORMAT_DEVICE_BYTES) {
        return MEMTALLY_ERROR_LIMIT;
    }
    return process_ledger(device, (enum format_kind)kind);
}

/* On MEMTALLY_OK the record is locked and has that ledger. */
static inline int lock_ledger(int ledger, struct record **record)
{
    *record = process_lock();
    if (!*record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    if ((unsigned)ledger >= (*record)->ledger_count) {
        process_unlock(*record);
        return MEMTALLY_ERROR_ARGUMENT;
    }
    return MEMTALLY_OK;
}

static inline int unlock_with(struct record *record, int result)
{
    process_unlock(record);
    return result;
}

/* Also catches a negative size that was cast to unsigned. */
static inline bool fits(const struct record *record, int ledger, uint64_t bytes)
{
    const struct record_sum *sum = record->ledgers[ledger].running_sum;
    return bytes <= FORMAT_MAX_BYTES - atomic_load_explicit(&sum->bytes, memory_order_relaxed);
}

static int check_description(const struct memtally_description *description)
{
    if (!description) {
        return MEMTALLY_OK;
    }
    if (!API_REACHES(description, struct memtally_description, module) ||
        (description->rank && !description->shape) ||
        (description->frame_count && !description->frames)) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    return description->rank > FORMAT_MAX_RANK ? MEMTALLY_ERROR_LIMIT : MEMTALLY_OK;
}

static format_ref store_site(struct record *record, const struct memtally_description *description)
{
    size_t count = description->frame_count;
    format_ref frame = 0;
    for (size_t at = count < FORMAT_MAX_FRAMES ? count : FORMAT_MAX_FRAMES; at--;) {
        const struct memtally_frame *source = &description->frames[at];
        frame = record_source_frame(record, frame, record_string(record, source->file),
                                    record_string(record, source->function), source->line);
    }
    return record_site(record, frame, record_string(record, description->module));
}

/* Sets the refs that the description has something for. */
static void store_description(struct record *record, const struct memtally_description *description,
                              struct record_buffer *buffer)
{
    record_tidy_nodes(record);
    if (description->dtype || description->shape) {
        buffer->shape = record_shape(record, record_string(record, description->dtype),
                                     description->shape, description->rank);
    }
    if (description->frame_count || description->module) {
        buffer->site = store_site(record, description);
    }
    if (description->label) {
        buffer->label = record_string(record, description->label);
    }
}

static __attribute__((noinline)) struct format_slot *
track_described(struct record *record, struct record_buffer buffer,
                const struct memtally_description *description)
{
    store_description(record, description, &buffer);
    return record_track(record, &buffer);
}

RECORD_HOT int memtally_track(int ledger, uint64_t address, uint64_t bytes,
                              const struct memtally_description *description)
{
    struct record *record;
    int error = check_description(description);
    if (error || (error = lock_ledger(ledger, &record))) {
        return error;
    }
    if (!fits(record, ledger, bytes)) {
        return unlock_with(record, MEMTALLY_ERROR_LIMIT);
    }
    struct record_buffer buffer = {.address = address, .bytes = bytes, .ledger = (uint8_t)ledger};
    bool tracked =
        description ? track_described(record, buffer, description) : record_track(record, &buffer);
    return unlock_with(record, tracked ? MEMTALLY_OK : MEMTALLY_ERROR_NO_MEMORY);
}

RECORD_HOT int memtally_untrack(int ledger, uint64_t address)
{
    struct record *record;
    int error = lock_ledger(ledger, &record);
    if (error) {
        return error;
    }
    bool found = record_untrack(record, (unsigned)ledger, address);
    return unlock_with(record, found ? MEMTALLY_OK : MEMTALLY_ERROR_NOT_TRACKED);
}

int memtally_resize(int ledger, uint64_t address, uint64_t new_address, uint64_t new_bytes)
{
    struct record *record;
    int error = lock_ledger(ledger, &record);
    if (error) {
        return error;
    }
    struct format_slot *slot = record_find(record, (unsigned)ledger, address);
    if (!slot) {
        return unlock_with(record, MEMTALLY_ERROR_NOT_TRACKED);
    }
    if (new_bytes > slot->bytes && !fits(record, ledger, new_bytes - slot->bytes)) {
        return unlock_with(record, MEMTALLY_ERROR_LIMIT);
    }
    struct record_buffer buffer = record_buffer_of(slot);
    if (buffer.shape && new_bytes != buffer.bytes) {
        format_ref dtype = record_node(record, buffer.shape)->refs[FORMAT_SHAPE_DTYPE];
        buffer.shape = record_shape(record, dtype, NULL, 0);
    }
    buffer.address = new_address;
    buffer.bytes = new_bytes;
    buffer.padding = 0;
    bool tracked = record_replace(record, slot, &buffer);
    return unlock_with(record, tracked ? MEMTALLY_OK : MEMTALLY_ERROR_NO_MEMORY);
}

int memtally_describe(int ledger, uint64_t address, const struct memtally_description *description)
{
    struct record *record;
    int error = description ? check_description(description) : MEMTALLY_ERROR_ARGUMENT;
    if (error || (error = lock_ledger(ledger, &record))) {
        return error;
    }
    struct format_slot *slot = record_find(record, (unsigned)ledger, address);
    if (!slot) {
        return unlock_with(record, MEMTALLY_ERROR_NOT_TRACKED);
    }
    struct record_buffer buffer = record_buffer_of(slot);
    store_description(record, description, &buffer);
    record_publish(&slot->shape, buffer.shape);
    record_publish(&slot->site, buffer.site);
    record_publish(&slot->label, buffer.label);
    return unlock_with(record, MEMTALLY_OK);
}

int memtally_report_pool(int ledger, const struct memtally_pool *pool)
{
    if (!pool || !API_REACHES(pool, struct memtally_pool, largest_free_bytes) ||
        pool->in_use_bytes < MEMTALLY_UNKNOWN || pool->reserved_bytes < MEMTALLY_UNKNOWN ||
        pool->limit_bytes < MEMTALLY_UNKNOWN || pool->largest_free_bytes < MEMTALLY_UNKNOWN) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    struct record *record;
    int error = lock_ledger(ledger, &record);
    if (error) {
        return error;
    }
    record_set_pool(record, (unsigned)ledger,
                    &(struct format_pool){
                        .in_use_bytes = (uint64_t)pool->in_use_bytes,
                        .reserved_bytes = (uint64_t)pool->reserved_bytes,
                        .limit_bytes = (uint64_t)pool->limit_bytes,
                        .largest_free_bytes = (uint64_t)pool->largest_free_bytes,
                    });
    return unlock_with(record, MEMTALLY_OK);
}

int memtally_report_failure(int ledger, int64_t bytes,
                            const struct memtally_description *description)
{
    struct record *record;
    int error = bytes < MEMTALLY_UNKNOWN ? MEMTALLY_ERROR_ARGUMENT : check_description(description);
    if (error || (error = lock_ledger(ledger, &record))) {
        return error;
    }
    struct record_buffer request = {.bytes = (uint64_t)bytes, .ledger = (uint8_t)ledger};
    if (description) {
        store_description(record, description, &request);
    }
    record_mark_failure(record, &request);
    return unlock_with(record, MEMTALLY_OK);
}

int memtally_report_gap(const char *sentence)
{
    if (!sentence || !*sentence) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    struct record *record = process_lock();
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    process_unlock(record);
    process_note_gap(sentence);
    return MEMTALLY_OK;
}
