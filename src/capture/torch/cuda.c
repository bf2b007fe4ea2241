/*
 * PyTorch's caching allocator. It reports each block, under its own lock, with the block's size and
 * its own totals. The size that was asked for comes from a hook one call further out.
 */
#include "capture/torch/cuda.h"

#include <string.h>

#include "capture/cuda/cuda.h"
#include "capture/torch/operators.h"

/* c10::Device */
struct device {
    int8_t type;
    int8_t index;
};

/* What this thread is asking the allocator for, until a block is reported; otherwise 0. */
static _Thread_local size_t requested_bytes;
/* c10::cuda::CUDACachingAllocator::allocator, which points to the one in use. */
static void *_Atomic *current_allocator;

int torch_cuda_ledger(int device)
{
    return cuda_ledger(device, FORMAT_KIND_ARRAY);
}

RECORD_RARE static void note_unseen_allocator(void)
{
    static atomic_flag is_noted = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_noted)) {
        process_note_gap("PyTorch's CUDA tensors are not counted unless they come from its native "
                         "caching allocator. Their memory is among the driver's allocations.");
    }
}

void torch_note_uncounted(const struct torch_storage *storage)
{
    static atomic_flag is_noted = ATOMIC_FLAG_INIT;
    if (storage->pointer.device_type == TORCH_DEVICE_CUDA) {
        note_unseen_allocator();
    } else if (!atomic_flag_test_and_set(&is_noted)) {
        process_note_gap(
            "PyTorch's tensors on devices other than the CPU and CUDA are not counted.");
    }
}

static void set_pool(struct record *record, int ledger, size_t allocated, size_t reserved)
{
    record_set_pool(
        record, (unsigned)ledger,
        &(struct format_pool){allocated, reserved, FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN});
}

static void lock_and_set_pool(int ledger, size_t allocated, size_t reserved)
{
    struct record *record = capture_lock();
    if (record) {
        set_pool(record, ledger, allocated, reserved);
        capture_unlock(record);
    }
}

/* Workspaces come by another door, and then the block's size is all that is known. */
static uint64_t take_request(uint64_t block_bytes)
{
    uint64_t bytes =
        requested_bytes && requested_bytes <= block_bytes ? requested_bytes : block_bytes;
    requested_bytes = 0;
    return bytes;
}

static void track_block(int device, int ledger, uintptr_t address, uint64_t block_bytes,
                        size_t allocated, size_t reserved)
{
    if (!RECORD_LIKELY(!cuda_thread.has_grown)) {
        cuda_claim_for_pool(device, address, block_bytes);
    }
    uint64_t bytes = take_request(block_bytes);
    uint64_t padding = block_bytes - bytes;
    struct record_buffer buffer = {
        .address = address,
        .bytes = bytes,
        .padding = padding < UINT32_MAX ? (uint32_t)padding : UINT32_MAX,
        .ledger = (uint8_t)ledger,
        .flags = FORMAT_SLOT_PADDED_BEYOND,
    };
    struct record *record = torch_cuda_lock(&buffer);
    if (record) {
        buffer.operation = buffer.operation ? buffer.operation : torch_operator(record);
        set_pool(record, ledger, allocated, reserved);
        torch_track_locked(record, &buffer);
        capture_unlock(record);
    }
}

static void untrack_block(int ledger, uintptr_t address, size_t allocated, size_t reserved)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        set_pool(record, ledger, allocated, reserved);
        torch_untrack_locked(record, (unsigned)ledger, address);
        capture_unlock(record);
    }
}

static void (*real_report)(void *, int64_t, size_t, size_t, struct device);
static void report(void *block, int64_t bytes, size_t allocated, size_t reserved,
                   struct device device)
{
    int ledger =
        device.type == TORCH_DEVICE_CUDA ? cuda_open_ledger(device.index, FORMAT_KIND_ARRAY) : -1;
    if (ledger >= 0 && bytes > 0) {
        track_block(device.index, ledger, (uintptr_t)block, (uint64_t)bytes, allocated, reserved);
    } else if (ledger >= 0) {
        untrack_block(ledger, (uintptr_t)block, allocated, reserved);
    }
    real_report(block, bytes, allocated, reserved, device);
}

static void (*real_report_failure)(int64_t, size_t, size_t, struct device);
static void report_failure(int64_t bytes, size_t allocated, size_t reserved, struct device device)
{
    int ledger =
        device.type == TORCH_DEVICE_CUDA ? cuda_open_ledger(device.index, FORMAT_KIND_ARRAY) : -1;
    if (ledger >= 0) {
        cuda_open_ledger(device.index, FORMAT_KIND_POOL);
        cuda_note_room(device.index);
        lock_and_set_pool(ledger, allocated, reserved);
        torch_note_failure((unsigned)ledger, take_request((uint64_t)bytes));
    }
    real_report_failure(bytes, allocated, reserved, device);
}

static torch_allocate_function *real_allocate;
static struct torch_data_pointer allocate(void *allocator, size_t bytes)
{
    requested_bytes = bytes;
    struct torch_data_pointer pointer = real_allocate(allocator, bytes);
    if (!RECORD_LIKELY(bytes && !requested_bytes)) {
        if (bytes && !capture_thread.busy) {
            note_unseen_allocator();
        }
        requested_bytes = 0;
        torch_forget_type();
    }
    return pointer;
}

/* By the name in its type_info, which the virtual table has just before its first function. */
static bool is_native(const void *allocator)
{
    const char *const *const *table = allocator ? *(const void *const *)allocator : NULL;
    return table && strstr(table[-1][1], "NativeCachingAllocator");
}

int torch_ledger_for_adoption(const struct torch_storage *storage)
{
    const struct torch_data_pointer *pointer = &storage->pointer;
    if (pointer->device_type == TORCH_DEVICE_CUDA && current_allocator &&
        is_native(*current_allocator)) {
        cuda_open_ledger(pointer->device_index, FORMAT_KIND_ARRAY);
    }
    int ledger = torch_ledger_of(storage);
    if (ledger < 0) {
        torch_note_uncounted(storage);
    }
    return ledger;
}

static const struct hook report_hooks[] = {
    HOOK("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", report, real_report),
    HOOK("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", report_failure,
         real_report_failure),
};

static void look_at(const struct object *object)
{
    if (object_is(object, "libc10_cuda.so")) {
        current_allocator = object_symbol(object, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
        uint64_t patched = object_patch(object, report_hooks, CAPTURE_COUNT(report_hooks));
        if (!current_allocator || patched != 3) {
            torch_note_gap("CUDA tensors, their exact sizes or their failures are missing");
        }
    }
    torch_find_pinned_allocator(object);
    /* A library's constructors may not have run yet. They have by the time the driver is loaded. */
    void *allocator = current_allocator && !real_allocate ? *current_allocator : NULL;
    if (allocator) {
        cuda_retrying_library = is_native(allocator) ? current_allocator : NULL;
        torch_wrap_allocator(allocator, allocate, &real_allocate);
    }
    torch_wrap_pinned_allocator();
}

const struct runtime torch_cuda_runtime = {.object_loaded = look_at};
