/* Storage that PyTorch allocates, and the calls that say what it is for: the hot path. */
#include "capture/site.h"
#include "capture/torch/cuda.h"
#include "capture/torch/operators.h"
#include "capture/torch/torch.h"

enum { TYPE_SEED = 0x7479, MAX_EXPECTED_RANK = 6 };

/*
 * A creation hook leaves the type here and jumps to the real function, and the allocation inside
 * that picks it up. Calling and then describing would put a frame of ours under all of PyTorch's,
 * which overflows the processor's return predictor and costs more than the rest of the work.
 */
static _Thread_local struct {
    /* A hash of the expected type, or 0. The type is a copy, since an exception may abandon it. */
    uint64_t key;
    uint64_t items;
    int32_t dtype;
    uint32_t rank;
    int64_t sizes[MAX_EXPECTED_RANK];
    /* The size of the request that the CPU allocator is serving, or 0. */
    size_t requested_bytes;
    /* The block just allocated, if it has no description yet. */
    struct {
        uintptr_t address;
        unsigned ledger;
    } undescribed;
} pending;

/* Allocators whose blocks come to torch_track. Others, such as the meta one, would leave `pending`.
 */
RECORD_HOT_DATA static _Atomic word counted_allocators[2];

static inline uint64_t key_of_type(const struct torch_type *type)
{
    uint64_t key = TYPE_SEED + ((uint64_t)type->dtype << 32);
    for (size_t at = 0; at < type->rank; at++) {
        key = hash_word(key, (uint64_t)type->sizes[at]);
    }
    return key;
}

static format_ref shape_for(struct record *record, const struct torch_type *type, uint64_t bytes)
{
    uint64_t key = hash_word(key_of_type(type), bytes);
    format_ref shape = record_recall(record, key);
    if (!shape) {
        record_remember(record, key, shape = torch_store_type(record, type));
    }
    return shape;
}

static void describe(struct record *record, struct format_slot *slot, const struct torch_type *type)
{
    record_tidy_nodes(record);
    record_publish(&slot->shape, shape_for(record, type, slot->bytes));
    slot->writer_state |= TORCH_DESCRIBED;
}

static __attribute__((noinline)) void describe_new_type(struct record *record,
                                                        struct format_slot *slot)
{
    uint64_t item_bytes = torch_item_bytes(pending.dtype);
    if (pending.key && (!item_bytes || pending.items * item_bytes == slot->bytes)) {
        describe(record, slot, &(struct torch_type){pending.dtype, pending.rank, pending.sizes});
    } else {
        pending.undescribed.address = slot->address;
        pending.undescribed.ledger = slot->ledger;
    }
}

static inline __attribute__((always_inline)) void track(struct record *record,
                                                        struct record_buffer *buffer)
{
    buffer->shape = record_recall(record, hash_word(pending.key, buffer->bytes));
    buffer->writer_state = buffer->shape ? TORCH_DESCRIBED : TORCH_UNDESCRIBED;
    struct format_slot *slot = record_track(record, buffer);
    if (!RECORD_LIKELY(buffer->shape) && slot) {
        describe_new_type(record, slot);
    }
}

void torch_track_locked(struct record *record, struct record_buffer *buffer)
{
    track(record, buffer);
    pending.key = 0;
}

void torch_track(struct record_buffer *buffer)
{
    struct record *record = site_lock_for_array(buffer);
    if (record) {
        buffer->operation = torch_operator(record);
        track(record, buffer);
        capture_unlock(record);
    }
    pending.key = 0;
}

void torch_forget_type(void)
{
    pending.key = 0;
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
        describe(record, slot, type);
    }
    capture_unlock(record);
    pending.undescribed.address = 0;
}

RECORD_HOT_DATA static void *(*real_alloc_cpu)(size_t bytes);
RECORD_HOT static void *alloc_cpu(size_t bytes)
{
    pending.requested_bytes = bytes;
    void *block = real_alloc_cpu(bytes);
    pending.requested_bytes = 0;
    if (RECORD_LIKELY(block)) {
        torch_track(&(struct record_buffer){
            .address = (uintptr_t)block, .bytes = bytes, .ledger = torch_cpu_ledger});
    }
    pending.key = 0;
    return block;
}

RECORD_HOT_DATA static void (*real_free_cpu)(void *block);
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
    struct record *record =
        ledger == torch_cpu_ledger ? site_lock_for_array(&request) : torch_cuda_lock(&request);
    if (record) {
        if (pending.key) {
            struct torch_type type = {pending.dtype, pending.rank, pending.sizes};
            request.shape = shape_for(record, &type, bytes);
        }
        record_mark_failure(record, &request);
        capture_unlock(record);
    }
    pending.key = 0;
}

/* The CPU allocator reports a failure only by throwing. */
static void (*real_throw)(void *, void *, void *);
static void throw_from_c10(void *exception, void *type, void *destructor)
{
    if (pending.requested_bytes) {
        torch_note_failure(torch_cpu_ledger, pending.requested_bytes);
        pending.requested_bytes = 0;
    }
    real_throw(exception, type, destructor);
}

/* NULL strides mean a dense tensor. Returns false if the type is too long to leave behind. */
static inline bool expect(int8_t dtype, const int64_t *sizes, size_t rank, const int64_t *strides)
{
    if (!RECORD_LIKELY(rank <= MAX_EXPECTED_RANK)) {
        return false;
    }
    uint64_t items = 1;
    for (size_t at = 0; at < rank; at++) {
        uint64_t size = (uint64_t)(pending.sizes[at] = sizes[at]);
        items = strides ? items + (size - 1) * (uint64_t)strides[at] : items * size;
    }
    pending.key = key_of_type(&(struct torch_type){dtype, rank, sizes});
    pending.items = items;
    pending.dtype = (int32_t)dtype;
    pending.rank = (uint32_t)rank;
    return true;
}

static inline bool is_counted(word allocator)
{
    return RECORD_LIKELY(allocator == counted_allocators[0]) || allocator == counted_allocators[1];
}

/* The slow way: after an allocator's first use, or for a type that could not be left behind. */
static void finish_creation(const struct torch_tensor *tensor, word allocator,
                            const struct torch_type *type)
{
    pending.key = 0;
    struct torch_storage *storage = torch_storage_of(tensor);
    if (storage && torch_ledger_of(storage) < 0) {
        torch_note_uncounted(storage);
    } else if (pending.undescribed.address) {
        counted_allocators[storage && storage->pointer.device_type != TORCH_DEVICE_CPU] = allocator;
        describe_new_block(type);
    }
}

RECORD_HOT_DATA static void *(*real_empty)(struct torch_tensor *, const int64_t *, size_t, word,
                                           word, int8_t, word);
static __attribute__((noinline)) void *empty_slowly(struct torch_tensor *result,
                                                    const int64_t *sizes, size_t rank,
                                                    word allocator, word keys, int8_t dtype,
                                                    word memory_format)
{
    pending.key = pending.undescribed.address = 0;
    real_empty(result, sizes, rank, allocator, keys, dtype, memory_format);
    finish_creation(result, allocator, &(struct torch_type){dtype, rank, sizes});
    return result;
}

__attribute__((hot)) static void *empty(struct torch_tensor *result, const int64_t *sizes,
                                        size_t rank, word allocator, word keys, int8_t dtype,
                                        word memory_format)
{
    bool is_expected = is_counted(allocator) && expect(dtype, sizes, rank, NULL);
    return (is_expected ? real_empty : empty_slowly)(result, sizes, rank, allocator, keys, dtype,
                                                     memory_format);
}

RECORD_HOT_DATA static void *(*real_strided)(struct torch_tensor *, const int64_t *, size_t,
                                             const int64_t *, size_t, word, word, int8_t);
static __attribute__((noinline)) void *strided_slowly(struct torch_tensor *result,
                                                      const int64_t *sizes, size_t rank,
                                                      const int64_t *strides, size_t stride_count,
                                                      word allocator, word keys, int8_t dtype)
{
    pending.key = pending.undescribed.address = 0;
    real_strided(result, sizes, rank, strides, stride_count, allocator, keys, dtype);
    finish_creation(result, allocator, &(struct torch_type){dtype, rank, sizes});
    return result;
}

__attribute__((hot)) static void *strided(struct torch_tensor *result, const int64_t *sizes,
                                          size_t rank, const int64_t *strides, size_t stride_count,
                                          word allocator, word keys, int8_t dtype)
{
    bool is_expected =
        is_counted(allocator) && rank == stride_count && expect(dtype, sizes, rank, strides);
    return (is_expected ? real_strided : strided_slowly)(result, sizes, rank, strides, stride_count,
                                                         allocator, keys, dtype);
}

static void finish_resize(const struct torch_tensor *tensor)
{
    struct torch_type type;
    if (pending.undescribed.address && torch_storage_of(tensor) && torch_type_of(tensor, &type)) {
        describe_new_block(&type);
    }
}

#define RESIZE_HOOK(name)                                                                          \
    static void *(*real_##name)(const struct torch_tensor *, word, word, word);                    \
    static void *name(const struct torch_tensor *tensor, word sizes, word rank,                    \
                      word memory_format)                                                          \
    {                                                                                              \
        pending.key = pending.undescribed.address = 0;                                             \
        void *result = real_##name(tensor, sizes, rank, memory_format);                            \
        finish_resize(tensor);                                                                     \
        return result;                                                                             \
    }

RESIZE_HOOK(resize)
RESIZE_HOOK(resize_cuda)

/* An optional ArrayRef is passed on the stack. */
struct optional_sizes {
    word words[3];
};

static void *(*real_resize_body)(struct torch_tensor_body *, word, word, struct optional_sizes,
                                 word);
static void *resize_body(struct torch_tensor_body *body, word sizes, word rank,
                         struct optional_sizes strides, word may_allocate)
{
    pending.key = pending.undescribed.address = 0;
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

/* Going straight to the real posix_memalign keeps storage out of the heap's ledger. */
static void *real_posix_memalign;
static const struct hook c10_hooks[] = {
    HOOK("__cxa_throw", throw_from_c10, real_throw),
    HOOK("posix_memalign", NULL, real_posix_memalign),
};
const struct torch_hooks torch_failure_hooks = {c10_hooks, CAPTURE_COUNT(c10_hooks), "libc10.so", 1,
                                                "its failed allocations are not recorded"};

static const struct hook creation_hooks[] = {
    HOOK("_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_"
         "10ScalarTypeESt8optionalINS1_12MemoryFormatEE",
         empty, real_empty),
    HOOK("_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_"
         "14DispatchKeySetENS1_10ScalarTypeE",
         strided, real_strided),
    HOOK("_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE",
         resize, real_resize),
    HOOK("_ZN2at6native16resize_impl_cpu_EPN3c1010TensorImplENS1_8ArrayRefIlEENS1_"
         "16OptionalArrayRefIlEEb",
         resize_body, real_resize_body),
    HOOK("_ZN2at6native12resize_cuda_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_"
         "12MemoryFormatEE",
         resize_cuda, real_resize_cuda),
};
const struct torch_hooks torch_creation_hooks = {creation_hooks, CAPTURE_COUNT(creation_hooks),
                                                 NULL, 4, "dtypes and shapes are missing"};
