/* Reads tensors, and checks on the first one that the layout is what layout.h says. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture/torch/cuda.h"
#include "capture/torch/torch.h"

/* PyTorch's stable C interface. Each returns 0 on success. */
static int32_t (*get_dtype)(const struct torch_tensor *, int32_t *);
static int32_t (*get_rank)(const struct torch_tensor *, int64_t *);
static int32_t (*get_sizes)(const struct torch_tensor *, const int64_t **);
static int32_t (*get_storage_bytes)(const struct torch_tensor *, int64_t *);

static _Atomic enum { LAYOUT_UNUSABLE, LAYOUT_UNCHECKED, LAYOUT_KNOWN } layout;

bool torch_find_readers(void)
{
    *(void **)&get_dtype = objects_symbol("aoti_torch_get_dtype");
    *(void **)&get_rank = objects_symbol("aoti_torch_get_dim");
    *(void **)&get_sizes = objects_symbol("aoti_torch_get_sizes");
    *(void **)&get_storage_bytes = objects_symbol("aoti_torch_get_storage_size");
    layout = get_dtype && get_rank && get_sizes && get_storage_bytes ? LAYOUT_UNCHECKED
                                                                     : LAYOUT_UNUSABLE;
    return layout == LAYOUT_UNCHECKED;
}

bool torch_layout_is_known(void)
{
    return layout == LAYOUT_KNOWN;
}

static bool is_mapped(const void *address)
{
    int saved_errno = errno;
    uintptr_t page = (uintptr_t)address & -(uintptr_t)getpagesize();
    bool mapped = mincore((void *)page, 1, &(unsigned char){0}) == 0 || errno != ENOMEM;
    errno = saved_errno;
    return mapped;
}

static bool holds_bytes(const struct torch_storage *storage)
{
    return storage->pointer.data && storage->bytes > 0;
}

static void check_layout(const struct torch_tensor *tensor, const struct torch_storage *storage)
{
    bool readable = is_mapped(storage) && is_mapped(&storage->bytes);
    if (readable && !holds_bytes(storage)) {
        return;
    }
    struct object code;
    int64_t bytes;
    if (readable && objects_find((const void *)storage->pointer.deleter, &code) &&
        get_storage_bytes(tensor, &bytes) == 0 && bytes == storage->bytes) {
        layout = LAYOUT_KNOWN;
    } else {
        layout = LAYOUT_UNUSABLE;
        torch_note_gap("loaded, resized, shared and borrowed tensors are untyped or missing");
    }
}

struct torch_storage *torch_storage_of(const struct torch_tensor *tensor)
{
    struct torch_storage *storage = tensor->body->storage;
    if (storage && layout == LAYOUT_UNCHECKED) {
        check_layout(tensor, storage);
    }
    return storage && layout == LAYOUT_KNOWN && holds_bytes(storage) ? storage : NULL;
}

bool torch_type_of(const struct torch_tensor *tensor, struct torch_type *type)
{
    int64_t rank = 0;
    bool read = get_dtype(tensor, &type->dtype) == 0 && get_rank(tensor, &rank) == 0 &&
                get_sizes(tensor, &type->sizes) == 0;
    type->rank = (size_t)rank;
    return read;
}

size_t torch_item_bytes(int32_t dtype)
{
    return (size_t)dtype < CAPTURE_COUNT(TORCH_DTYPES) ? TORCH_DTYPES[dtype].bytes : 0;
}

format_ref torch_store_type(struct record *record, const struct torch_type *type)
{
    static const int64_t no_sizes[1];
    const char *name = torch_item_bytes(type->dtype) ? TORCH_DTYPES[type->dtype].name : NULL;
    return record_shape(record, record_string(record, name), type->rank ? type->sizes : no_sizes,
                        type->rank);
}

int torch_ledger_of(const struct torch_storage *storage)
{
    const struct torch_data_pointer *pointer = &storage->pointer;
    if (pointer->device_type == TORCH_DEVICE_CUDA) {
        return torch_cuda_ledger(pointer->device_index);
    }
    return pointer->device_type == TORCH_DEVICE_CPU ? torch_cpu_ledger : -1;
}

struct format_slot *torch_row_of(const struct record *record, const struct torch_storage *storage)
{
    int ledger = torch_ledger_of(storage);
    struct format_slot *slot =
        ledger < 0 ? NULL : record_find(record, (unsigned)ledger, (uintptr_t)storage->pointer.data);
    /* A slice from the start of a storage has its address, and is not it. */
    return slot && slot->bytes == (uint64_t)storage->bytes ? slot : NULL;
}
