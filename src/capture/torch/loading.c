/*
 * Storage that exists before its tensor does: loaded, unpickled, copied, shared or resized by the
 * byte. It is often handled as plain bytes first, so a description can only get better.
 */
#include "capture/torch/torch.h"

enum { UINT8 = 0, RESIZE_SEED = 0x7273 };

/* The storage that this thread last gave a flat description, which a view may yet improve. */
static _Thread_local const struct torch_storage *flat_storage;

static uint64_t item_count(const struct torch_type *type)
{
    uint64_t count = 1;
    for (size_t at = 0; at < type->rank; at++) {
        count *= (uint64_t)type->sizes[at];
    }
    return count;
}

static void improve(struct format_slot *slot, format_ref shape, uint8_t quality)
{
    record_publish(&slot->shape, shape);
    slot->writer_state = (uint8_t)((slot->writer_state & ~TORCH_DESCRIPTION_MASK) | quality);
}

static uint8_t quality_of(const struct format_slot *slot)
{
    return slot->writer_state & TORCH_DESCRIPTION_MASK;
}

void torch_describe(const struct torch_tensor *tensor)
{
    struct torch_storage *storage = torch_storage_of(tensor);
    struct torch_type type;
    if (!storage || !torch_type_of(tensor, &type) || !torch_item_bytes(type.dtype)) {
        return;
    }
    torch_count_if_mapped(storage);
    int64_t capacity = storage->bytes / (int64_t)torch_item_bytes(type.dtype);
    if (item_count(&type) != (uint64_t)capacity) {
        type = (struct torch_type){type.dtype, 1, &capacity};
    }
    uint8_t quality = type.rank != 1        ? TORCH_DESCRIBED
                      : type.dtype == UINT8 ? TORCH_FLAT_BYTES
                                            : TORCH_FLAT_TYPED;
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    struct format_slot *slot = torch_row_of(record, storage);
    if (slot && quality > quality_of(slot)) {
        record_tidy_nodes(record);
        improve(slot, torch_store_type(record, &type), quality);
    }
    flat_storage = slot && quality_of(slot) < TORCH_DESCRIBED ? storage : NULL;
    capture_unlock(record);
}

struct sizes {
    word words[2];
};

#define SET_STORAGE_HOOK(name)                                                                     \
    static void *(*real_##name)(struct torch_tensor *, word, word, struct sizes, struct sizes);    \
    static void *name(struct torch_tensor *tensor, word storage, word offset, struct sizes sizes,  \
                      struct sizes strides)                                                        \
    {                                                                                              \
        void *result = real_##name(tensor, storage, offset, sizes, strides);                       \
        torch_describe(tensor);                                                                    \
        return result;                                                                             \
    }

SET_STORAGE_HOOK(set_storage)
SET_STORAGE_HOOK(set_cuda_storage)

static void *(*real_from_file)(struct torch_tensor *, struct sizes, word, struct sizes, word, word,
                               word, word);
static void *from_file(struct torch_tensor *result, struct sizes path, word shared,
                       struct sizes size, word dtype, word layout, word device, word pinned)
{
    real_from_file(result, path, shared, size, dtype, layout, device, pinned);
    torch_describe(result);
    return result;
}

/* A c10::Storage is a pointer to its body, as a tensor is. */
static bool is_readable(struct torch_storage *const *storage)
{
    return torch_layout_is_known() && *storage;
}

static void *(*real_copy_storage)(struct torch_storage **, struct torch_storage **, word);
static void *copy_storage(struct torch_storage **target, struct torch_storage **source, word async)
{
    void *result = real_copy_storage(target, source, async);
    struct record *record =
        is_readable(target) && is_readable(source) ? capture_lock_if_open() : NULL;
    if (record) {
        struct format_slot *from = torch_row_of(record, *source);
        struct format_slot *to = torch_row_of(record, *target);
        if (from && to && from->bytes == to->bytes && quality_of(from) > quality_of(to)) {
            improve(to, from->shape, quality_of(from));
        }
        capture_unlock(record);
    }
    return result;
}

static uint64_t key_at_size(const struct torch_storage *storage, int64_t bytes)
{
    return hash_word(hash_word(RESIZE_SEED, (uintptr_t)storage), (uint64_t)bytes);
}

/* Sharded training shrinks a storage to nothing and grows it back, so the type is kept aside. */
static void remember_type(const struct torch_storage *storage, int64_t new_bytes)
{
    struct record *record = capture_lock_if_open();
    if (!record) {
        return;
    }
    struct format_slot *slot = torch_row_of(record, storage);
    if (slot && slot->shape) {
        format_ref dtype = record_node(record, slot->shape)->refs[FORMAT_SHAPE_DTYPE];
        record_remember(record, key_at_size(storage, new_bytes),
                        record_shape(record, dtype, NULL, 0));
        record_remember(record, key_at_size(storage, storage->bytes), slot->shape);
    }
    capture_unlock(record);
}

static void restore_type(const struct torch_storage *storage)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        struct format_slot *slot = torch_row_of(record, storage);
        format_ref shape = record_recall(record, key_at_size(storage, storage->bytes));
        if (slot && shape) {
            improve(slot, shape, TORCH_FLAT_TYPED);
        }
        capture_unlock(record);
    }
}

static void (*real_resize_storage)(struct torch_storage **, const int64_t *);
static void resize_storage(struct torch_storage **storage, const int64_t *new_bytes)
{
    if (is_readable(storage)) {
        remember_type(*storage, *new_bytes);
    }
    real_resize_storage(storage, new_bytes);
    if (is_readable(storage)) {
        restore_type(*storage);
    }
}

static void (*real_resize_cuda_storage)(struct torch_storage *, int64_t);
static void resize_cuda_storage(struct torch_storage *storage, int64_t new_bytes)
{
    if (is_readable(&storage)) {
        remember_type(storage, new_bytes);
    }
    real_resize_cuda_storage(storage, new_bytes);
    if (is_readable(&storage)) {
        restore_type(storage);
    }
}

/* safetensors makes each tensor as bytes, and then views them with its dtype and its shape. */
#define VIEW_HOOK(name)                                                                            \
    static void *(*real_##name)(struct torch_tensor *, const struct torch_tensor *, word, word);   \
    static void *name(struct torch_tensor *result, const struct torch_tensor *self, word first,    \
                      word second)                                                                 \
    {                                                                                              \
        if (!flat_storage || self->body->storage != flat_storage) {                                \
            return real_##name(result, self, first, second);                                       \
        }                                                                                          \
        real_##name(result, self, first, second);                                                  \
        torch_describe(result);                                                                    \
        return result;                                                                             \
    }

VIEW_HOOK(reshape)
VIEW_HOOK(view)
VIEW_HOOK(view_dtype)

static const struct hook loading_hooks[] = {
    HOOK("_ZN2at6native16set_storage_cpu_ERNS_6TensorEN3c107StorageElNS3_8ArrayRefIlEES6_",
         set_storage, real_set_storage),
    HOOK("_ZN2at12storage_copyERN3c107StorageERKS1_b", copy_storage, real_copy_storage),
    HOOK("_ZN2at6native19resize_bytes_nocudaERKN3c107StorageERKNS1_6SymIntE", resize_storage,
         real_resize_storage),
    HOOK("_ZN2at6native9from_fileESt17basic_string_viewIcSt11char_traitsIcEESt8optionalIbES5_IlES5_"
         "IN3c1010ScalarTypeEES5_INS8_6LayoutEES5_INS8_6DeviceEES6_",
         from_file, real_from_file),
    HOOK("_ZN2at6native17set_storage_cuda_ERNS_6TensorEN3c107StorageElNS3_8ArrayRefIlEES6_",
         set_cuda_storage, real_set_cuda_storage),
    HOOK("_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm", resize_cuda_storage,
         real_resize_cuda_storage),
};
const struct torch_hooks torch_loading_hooks = {loading_hooks, CAPTURE_COUNT(loading_hooks), NULL,
                                                2,
                                                "loaded and shared tensors are untyped or missing"};

static const struct hook view_hooks[] = {
    HOOK("_ZN2at4_ops7reshape4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEE", reshape,
         real_reshape),
    HOOK("_ZN2at4_ops4view4callERKNS_6TensorEN3c108ArrayRefINS5_6SymIntEEE", view, real_view),
    HOOK("_ZN2at4_ops10view_dtype4callERKNS_6TensorEN3c1010ScalarTypeE", view_dtype,
         real_view_dtype),
};
const struct torch_hooks torch_view_hooks = {view_hooks, CAPTURE_COUNT(view_hooks),
                                             "libtorch_python.so", 3,
                                             "tensors from safetensors show as plain bytes"};
