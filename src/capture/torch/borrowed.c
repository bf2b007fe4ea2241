/*
 * Memory that crosses PyTorch's border: from_numpy, frombuffer and DLPack. Many storages may cover
 * the same bytes, and those may be a tensor's that was lent out, so rows are kept as ranges.
 */
#include <stdlib.h>

#include "capture/site.h"
#include "capture/torch/torch.h"
#include "record/ranges.h"

/* A range's value is how many storages borrow from it, or this for PyTorch's own memory. */
#define OWNED UINT64_MAX

static struct {
    struct ranges ranges;
    /* Tells a loan that was made in this process from one that it inherited. */
    uint64_t generation;
} *borrowed;

static uint64_t generations;

/* Takes the place of a storage's deleter and context, so it goes wherever the memory goes. */
struct loan {
    struct torch_data_pointer original;
    uint64_t generation;
};

bool torch_borrowing_start(void)
{
    return (borrowed = capture_allocate_state(sizeof *borrowed));
}

static void repay(void *context)
{
    struct loan loan = *(struct loan *)context;
    free(context);
    struct record *record = capture_lock_if_open();
    if (record) {
        uintptr_t address = (uintptr_t)loan.original.data;
        struct range *range = ranges_find(&borrowed->ranges, address, address + 1);
        if (loan.generation == borrowed->generation && range && range->value != OWNED &&
            --range->value == 0) {
            record_untrack(record, torch_cpu_ledger, range->start);
            ranges_remove(&borrowed->ranges, range);
        }
        capture_unlock(record);
    }
    loan.original.deleter(loan.original.context);
}

/* Joins the ranges that the buffer overlaps into one row. Returns whether it is now counted. */
static bool add_borrower(struct record *record, struct record_buffer *buffer)
{
    uintptr_t start = buffer->address;
    uintptr_t end = start + buffer->bytes;
    struct range *range = ranges_find(&borrowed->ranges, start, end);
    if (range ? range->value == OWNED : record_find(record, torch_cpu_ledger, start) != NULL) {
        return false;
    }
    if (range && range->start <= start && end <= range->end) {
        range->value++;
        return true;
    }
    uint64_t borrowers = 1;
    for (; range && range->value != OWNED; range = ranges_find(&borrowed->ranges, start, end)) {
        start = range->start < start ? range->start : start;
        end = range->end > end ? range->end : end;
        borrowers += range->value;
        record_untrack(record, torch_cpu_ledger, range->start);
        ranges_remove(&borrowed->ranges, range);
    }
    buffer->address = start;
    buffer->bytes = end - start;
    return !range && ranges_add(&borrowed->ranges, record, start, end, borrowers) &&
           record_track(record, buffer);
}

void torch_borrow(struct torch_storage *storage, uint8_t flags)
{
    struct torch_data_pointer *pointer = &storage->pointer;
    /* With no context it owns nothing, and its end cannot be seen. */
    if (!pointer->context || pointer->deleter == repay ||
        pointer->device_type != TORCH_DEVICE_CPU) {
        return;
    }
    struct record_buffer buffer = {.address = (uintptr_t)pointer->data,
                                   .bytes = (uint64_t)storage->bytes,
                                   .ledger = torch_cpu_ledger,
                                   .flags = flags};
    struct loan *loan = malloc(sizeof *loan);
    struct record *record = loan ? site_lock_for_array(&buffer) : NULL;
    if (record && add_borrower(record, &buffer)) {
        if (!borrowed->generation) {
            borrowed->generation = ++generations;
        }
        *loan = (struct loan){*pointer, borrowed->generation};
        pointer->context = loan;
        pointer->deleter = repay;
        loan = NULL;
    }
    if (record) {
        capture_unlock(record);
    }
    free(loan);
}

void torch_lend(const struct torch_tensor *tensor)
{
    struct torch_storage *storage = torch_storage_of(tensor);
    struct record *record = storage ? capture_lock_if_open() : NULL;
    if (!record) {
        return;
    }
    struct format_slot *slot = torch_row_of(record, storage);
    if (slot && slot->ledger == torch_cpu_ledger &&
        !ranges_find(&borrowed->ranges, slot->address, slot->address + slot->bytes) &&
        ranges_add(&borrowed->ranges, record, slot->address, slot->address + slot->bytes, OWNED)) {
        slot->writer_state |= TORCH_LENT;
    }
    capture_unlock(record);
}

RECORD_RARE void torch_end_loan(uintptr_t address)
{
    ranges_remove(&borrowed->ranges, ranges_find(&borrowed->ranges, address, address + 1));
}

static void *(*real_make_tensor)(struct torch_tensor *result, word maker);
static void *make_tensor(struct torch_tensor *result, word maker)
{
    real_make_tensor(result, maker);
    struct torch_storage *storage = torch_storage_of(result);
    if (storage && storage->pointer.context) {
        torch_borrow(storage, 0);
        torch_describe(result);
    }
    return result;
}

#define LENDING_HOOK(name)                                                                         \
    static void *(*real_##name)(const struct torch_tensor *, word);                                \
    static void *name(const struct torch_tensor *tensor, word option)                              \
    {                                                                                              \
        torch_lend(tensor);                                                                        \
        return real_##name(tensor, option);                                                        \
    }

LENDING_HOOK(to_numpy)
LENDING_HOOK(to_dlpack)
LENDING_HOOK(to_versioned_dlpack)
LENDING_HOOK(to_read_only_dlpack)

static const struct hook hooks[] = {
    HOOK("_ZN2at11TensorMaker11make_tensorEv", make_tensor, real_make_tensor),
    HOOK("_ZN5torch5utils15tensor_to_numpyERKN2at6TensorEb", to_numpy, real_to_numpy),
    HOOK("_ZN2at8toDLPackERKNS_6TensorE", to_dlpack, real_to_dlpack),
    HOOK("_ZN2at17toDLPackVersionedERKNS_6TensorE", to_versioned_dlpack, real_to_versioned_dlpack),
    HOOK("_ZN2at25toDLPackVersionedReadOnlyERKNS_6TensorE", to_read_only_dlpack,
         real_to_read_only_dlpack),
};
const struct torch_hooks torch_borrowing_hooks = {hooks, CAPTURE_COUNT(hooks), NULL, 1,
                                                  "tensors from NumPy and DLPack are not counted"};
