/* Storage that PyTorch allocates, and the calls that say what it is for: the hot path. */
#include <errno.h>

#include "capture/site.h"
#include "capture/torch/torch.h"

enum { TYPE_SEED = 0x7479 };

/*
 * A creation hook leaves a hash of the type here, and the allocation inside it looks that up, so a
 * tensor costs one visit to the record. It is a hash and not a pointer because an exception may
 * leave it behind.
 */
static _Thread_local struct {
    uint64_t type_key;
    /* The block just allocated, if it has no description yet. */
    struct {
        uintptr_t address;
        unsigned ledger;
    } undescribed;
} pending;

static inline uint64_t key_of_type(const struct torch_type *type)
{
    uint64_t key = TYPE_SEED + ((uint64_t)type->dtype << 32);
    for (size_t at = 0; at < type->rank; at++) {
        key = record_hash(key, (uint64_t)type->sizes[at]);
    }
    return key;
}

void torch_track(struct record_buffer *buffer)
{
    struct record *record = site_lock_for_array(buffer);
    if (!record) {
        return;
    }
    buffer->shape = record_recall(record, record_hash(pending.type_key, buffer->bytes));
    buffer->writer_state = buffer->shape ? TORCH_DESCRIBED : TORCH_UNDESCRIBED;
    record_track(record, buffer);
    capture_unlock(record);
    pending.type_key = 0;
    if (!RECORD_LIKELY(buffer->shape)) {
        pending.undescribed.address = buffer->address;
        pending.undescribed.ledger = buffer->ledger;
    }
}

void torch_untrack_locked(struct record *record, unsigned ledger, uintptr_t address)
{
    const struct format_slot *slot = record_untrack(record, ledger, address);
    if (slot && slot->writer_state & TORCH_LENT) {
        torch_end_loan(address);
    }
}

void torch_untrack(unsigned ledger, const void *block)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        torch_untrack_locked(record, ledger, (uintptr_t)block);
        capture_unlock(record);
    }
}

static __attribute__((noinline)) void describe_new_block(const struct torch_type *type)
{
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    struct format_slot *slot =
        record_find(record, pending.undescribed.ledger, pending.undescribed.address);
    if (slot) {
        uint64_t key = record_hash(key_of_type(type), slot->bytes);
        format_ref shape = record_recall(record, key);
        if (!shape) {
            record_remember(record, key, shape = torch_store_type(record, type));
        }
        record_publish(&slot->shape, shape);
        slot->writer_state |= TORCH_DESCRIBED;
    }
    capture_unlock(record);
    pending.undescribed.address = 0;
}

static void *(*real_alloc_cpu)(size_t bytes);
RECORD_HOT static void *alloc_cpu(size_t bytes)
{
    void *block = real_alloc_cpu(bytes);
    if (RECORD_LIKELY(block)) {
        torch_track(&(struct record_buffer){
            .address = (uintptr_t)block, .bytes = bytes, .ledger = torch_cpu_ledger});
    }
    return block;
}

static void (*real_free_cpu)(void *block);
RECORD_HOT static void free_cpu(void *block)
{
    if (RECORD_LIKELY(block)) {
        torch_untrack(torch_cpu_ledger, block);
    }
    real_free_cpu(block);
}

RECORD_RARE void torch_note_failure(unsigned ledger, uint64_t bytes)
{
    struct record_buffer request = {.bytes = bytes, .ledger = (uint8_t)ledger};
    struct record *record = site_lock_for_array(&request);
    if (record) {
        record_mark_failure(record, &request);
        capture_unlock(record);
    }
}

/* This also keeps storage out of the heap's ledger, since the real function is not our own. */
static int (*real_posix_memalign)(void **block, size_t alignment, size_t bytes);
static int aligned_block(void **block, size_t alignment, size_t bytes)
{
    int error = real_posix_memalign(block, alignment, bytes);
    if (error == ENOMEM) {
        torch_note_failure(torch_cpu_ledger, bytes);
    }
    return error;
}

static inline void expect_block(const struct torch_type *type)
{
    pending.type_key = key_of_type(type);
    pending.undescribed.address = 0;
}

static inline void finish_creation(const struct torch_tensor *tensor, const struct torch_type *type)
{
    pending.type_key = 0;
    if (!RECORD_LIKELY(!pending.undescribed.address)) {
        /* For the check that it makes of the layout. */
        torch_storage_of(tensor);
        describe_new_block(type);
    }
}

static void *(*real_empty)(struct torch_tensor *, const int64_t *, size_t, word, word, int8_t,
                           word);
static void *empty(struct torch_tensor *result, const int64_t *sizes, size_t rank, word allocator,
                   word keys, int8_t dtype, word memory_format)
{
    struct torch_type type = {dtype, rank, sizes};
    expect_block(&type);
    real_empty(result, sizes, rank, allocator, keys, dtype, memory_format);
    finish_creation(result, &type);
    return result;
}

static void *(*real_empty_strided)(struct torch_tensor *, const int64_t *, size_t, word, word, word,
                                   word, int8_t);
static void *empty_strided(struct torch_tensor *result, const int64_t *sizes, size_t rank,
                           word strides, word stride_count, word allocator, word keys, int8_t dtype)
{
    struct torch_type type = {dtype, rank, sizes};
    expect_block(&type);
    real_empty_strided(result, sizes, rank, strides, stride_count, allocator, keys, dtype);
    finish_creation(result, &type);
    return result;
}

static void finish_resize(const struct torch_tensor *tensor)
{
    struct torch_type type;
    if (pending.undescribed.address && torch_storage_of(tensor) && torch_type_of(tensor, &type)) {
        describe_new_block(&type);
    }
}

static void *(*real_resize)(const struct torch_tensor *, word, word, word);
static void *resize(const struct torch_tensor *tensor, word sizes, word rank, word memory_format)
{
    pending.undescribed.address = 0;
    void *result = real_resize(tensor, sizes, rank, memory_format);
    finish_resize(tensor);
    return result;
}

/* An optional ArrayRef is passed on the stack. */
struct optional_sizes {
    word words[3];
};

static void *(*real_resize_body)(struct torch_tensor_body *, word, word, struct optional_sizes,
                                 word);
static void *resize_body(struct torch_tensor_body *body, word sizes, word rank,
                         struct optional_sizes strides, word may_allocate)
{
    pending.undescribed.address = 0;
    void *result = real_resize_body(body, sizes, rank, strides, may_allocate);
    finish_resize(&(struct torch_tensor){body});
    return result;
}

static const struct hook allocator_hooks[] = {
    HOOK("_ZN3c109alloc_cpuEm", alloc_cpu, real_alloc_cpu),
    HOOK("_ZN3c108free_cpuEPv", free_cpu, real_free_cpu),
};
const struct torch_hooks torch_allocator_hooks = {allocator_hooks, CAPTURE_COUNT(allocator_hooks),
                                                  NULL, 2, "its tensors are not counted"};

static const struct hook failure_hook = HOOK("posix_memalign", aligned_block, real_posix_memalign);
const struct torch_hooks torch_failure_hooks = {&failure_hook, 1, "libc10.so", 1,
                                                "its failed allocations are not recorded"};

static const struct hook creation_hooks[] = {
    HOOK("_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_"
         "10ScalarTypeESt8optionalINS1_12MemoryFormatEE",
         empty, real_empty),
    HOOK("_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_"
         "14DispatchKeySetENS1_10ScalarTypeE",
         empty_strided, real_empty_strided),
    HOOK("_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE",
         resize, real_resize),
    HOOK("_ZN2at6native16resize_impl_cpu_EPN3c1010TensorImplENS1_8ArrayRefIlEENS1_"
         "16OptionalArrayRefIlEEb",
         resize_body, real_resize_body),
};
const struct torch_hooks torch_creation_hooks = {creation_hooks, CAPTURE_COUNT(creation_hooks),
                                                 NULL, 4, "dtypes and shapes are missing"};
