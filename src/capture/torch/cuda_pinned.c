/*
 * Tensors in pinned host memory. Their allocator reports nothing, so its function and the deleter
 * that it returns are wrapped. A block's context must stay as it is: PyTorch finds events by it.
 */
#include "capture/torch/cuda.h"
#include "record/ranges.h"

/* After the two entries of the virtual destructor. */
enum { ALLOCATE_SLOT = 2 };

static void *(*find_allocator)(int8_t device_type);
/* From each block's context to its address. */
static struct ranges *blocks;

void torch_wrap_allocator(void *allocator, torch_allocate_function *wrapper,
                          torch_allocate_function **real)
{
    void **table = allocator ? *(void ***)allocator : NULL;
    if (!table) {
        return;
    }
    *(void **)real = table[ALLOCATE_SLOT];
    /* The slot has no name. If the next has moved, this one may hold some other function. */
    bool is_in_place = table[ALLOCATE_SLOT + 1] ==
                       objects_symbol("_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE");
    if (!is_in_place || !objects_overwrite(&table[ALLOCATE_SLOT], (void *)wrapper)) {
        torch_note_gap("pinned tensors, and the exact sizes of CUDA tensors, are missing");
    }
}

static void (*_Atomic real_delete)(void *context);
static void delete_block(void *context)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        struct range *block = ranges_find(blocks, (uintptr_t)context, (uintptr_t)context + 1);
        if (block) {
            torch_untrack_locked(record, torch_cpu_ledger, block->value);
            ranges_remove(blocks, block);
        }
        capture_unlock(record);
    }
    real_delete(context);
}

static bool remember(const struct torch_data_pointer *pointer)
{
    struct record *record = capture_lock();
    uintptr_t key = (uintptr_t)pointer->context;
    bool is_kept = record && !ranges_find(blocks, key, key + 1) &&
                   ranges_add(blocks, record, key, key + 1, (uintptr_t)pointer->data);
    if (record) {
        capture_unlock(record);
    }
    return is_kept;
}

static torch_allocate_function *real_allocate;
static struct torch_data_pointer allocate(void *allocator, size_t bytes)
{
    struct torch_data_pointer pointer = real_allocate(allocator, bytes);
    if (bytes && pointer.context && remember(&pointer)) {
        real_delete = pointer.deleter;
        pointer.deleter = delete_block;
        torch_track(&(struct record_buffer){.address = (uintptr_t)pointer.data,
                                            .bytes = bytes,
                                            .ledger = torch_cpu_ledger,
                                            .flags = FORMAT_SLOT_SHARED});
    }
    torch_forget_type();
    return pointer;
}

/* The first is from before version 2.8, and takes no argument. */
static const char *const FINDERS[] = {
    "_ZN2at4cuda23getCachingHostAllocatorEv",
    "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE",
};

void torch_find_pinned_allocator(const struct object *object)
{
    if (!object_is(object, "libtorch_cuda.so") || blocks) {
        return;
    }
    void *finder = objects_symbol(FINDERS[1]);
    finder = finder ? finder : object_symbol(object, FINDERS[0]);
    if (finder && (blocks = capture_allocate_state(sizeof *blocks))) {
        *(void **)&find_allocator = finder;
    } else {
        torch_note_gap("pinned tensors are not counted");
    }
}

void torch_wrap_pinned_allocator(void)
{
    if (find_allocator && !real_allocate) {
        torch_wrap_allocator(find_allocator(TORCH_DEVICE_CUDA), allocate, &real_allocate);
    }
}
