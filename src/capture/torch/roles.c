/* The roles that autograd gives. None of this runs in inference, and none of it needs the GIL. */
#include "capture/torch/roles.h"

/* The top of a slot's writer_state counts the graph nodes that have saved it, as far as it can. */
enum { ONE_SAVER = 0x10, SAVERS_MASK = 0xF0, MAX_UNPACKED = 4096 };

/* Finds a row again once the lock has been released and the storage may have gone. */
struct row_name {
    uint64_t address;
    uint64_t born;
    unsigned ledger;
};

/* What custom functions have read back in this backward pass. The record's lock guards it. */
static struct row_name unpacked[MAX_UNPACKED];
static size_t unpacked_count;

static struct format_slot *row_of(const struct record *record, const struct torch_tensor *tensor)
{
    /* Checking the layout may note a gap, which cannot be done under the lock. */
    const struct torch_storage *storage = torch_layout_is_known() ? torch_storage_of(tensor) : NULL;
    return storage ? torch_row_of(record, storage) : NULL;
}

static struct record *lock_for(const struct torch_tensor *tensor)
{
    return torch_storage_of(tensor) ? capture_lock_if_open() : NULL;
}

/* A tensor that shares a parameter's storage does not stop it from being a parameter. */
static bool take_role(struct format_slot *slot, enum format_role role)
{
    if (!slot || (slot->role == FORMAT_ROLE_PARAMETER && role != FORMAT_ROLE_PARAMETER)) {
        return false;
    }
    slot->role = (uint8_t)role;
    return true;
}

void torch_set_role(const struct torch_tensor *tensor, enum format_role role, const char *name)
{
    struct record *record = lock_for(tensor);
    if (record) {
        struct format_slot *slot = row_of(record, tensor);
        if (take_role(slot, role) && name && !slot->label) {
            record_tidy_nodes(record);
            record_publish(&slot->label, record_string(record, name));
        }
        capture_unlock(record);
    }
}

void torch_set_role_after(const struct torch_tensor *tensor, enum format_role role,
                          const struct torch_tensor *parameter)
{
    struct record *record = lock_for(tensor);
    if (!record) {
        return;
    }
    struct format_slot *slot = row_of(record, tensor);
    const struct format_slot *owner = row_of(record, parameter);
    bool is_parameter = owner && owner->role == FORMAT_ROLE_PARAMETER;
    if ((is_parameter || role != FORMAT_ROLE_PARAMETER) && take_role(slot, role) && is_parameter &&
        !slot->label) {
        record_publish(&slot->label, owner->label);
    }
    capture_unlock(record);
}

/* ---- Saved for backward. A SavedVariable starts with the tensor that it keeps. ---- */

static void release_row(struct record *record, struct row_name name)
{
    struct format_slot *slot = record_find(record, name.ledger, name.address);
    if (!slot || slot->born != name.born || !(slot->writer_state & SAVERS_MASK)) {
        return;
    }
    slot->writer_state -= ONE_SAVER;
    if (!(slot->writer_state & SAVERS_MASK) && slot->role == FORMAT_ROLE_SAVED_FOR_BACKWARD) {
        slot->role = FORMAT_ROLE_UNKNOWN;
    }
}

static void release_unpacked(struct record *record)
{
    while (unpacked_count) {
        release_row(record, unpacked[--unpacked_count]);
    }
}

static void (*real_save)(struct torch_tensor *, word, word, word);
static void save(struct torch_tensor *saved, word tensor, word is_output, word is_view)
{
    real_save(saved, tensor, is_output, is_view);
    struct record *record = lock_for(saved);
    if (!record) {
        return;
    }
    release_unpacked(record);
    struct format_slot *slot = row_of(record, saved);
    if (slot && (!slot->role || slot->role == FORMAT_ROLE_SAVED_FOR_BACKWARD)) {
        slot->role = FORMAT_ROLE_SAVED_FOR_BACKWARD;
        if ((slot->writer_state & SAVERS_MASK) != SAVERS_MASK) {
            slot->writer_state += ONE_SAVER;
        }
    }
    capture_unlock(record);
}

/* Leaves `born` 0 unless the row is counted as saved. */
static struct row_name name_if_saved(const struct record *record, const struct torch_tensor *saved)
{
    const struct format_slot *slot = row_of(record, saved);
    return slot && slot->writer_state & SAVERS_MASK
               ? (struct row_name){slot->address, slot->born, slot->ledger}
               : (struct row_name){0};
}

/*
 * A node calls this after its backward, and as it dies. The role goes only if the storage outlives
 * the call, so one that is freed here is still listed as saved at the peak.
 */
static void (*real_reset)(struct torch_tensor *);
static void reset(struct torch_tensor *saved)
{
    struct row_name name = {0};
    struct record *record = lock_for(saved);
    if (record) {
        name = name_if_saved(record, saved);
        capture_unlock(record);
    }
    real_reset(saved);
    if (name.born && (record = capture_lock_if_open())) {
        release_row(record, name);
        capture_unlock(record);
    }
}

/* A function written in Python lets go with no call to hook, soon after it has read a tensor. */
static void note_unpacking(const struct torch_tensor *saved)
{
    struct record *record = lock_for(saved);
    if (record) {
        if (unpacked_count == MAX_UNPACKED) {
            release_unpacked(record);
        }
        unpacked[unpacked_count] = name_if_saved(record, saved);
        unpacked_count += unpacked[unpacked_count].born != 0;
        capture_unlock(record);
    }
}

static void *(*real_unpack)(struct torch_tensor *, const struct torch_tensor *, word);
static void *unpack(struct torch_tensor *result, const struct torch_tensor *saved, word node)
{
    note_unpacking(saved);
    return real_unpack(result, saved, node);
}

/* ---- Gradients ---- */

/* The first tensor whose gradient this thread has asked for since an accumulation began. */
static _Thread_local struct accumulation {
    struct torch_tensor variable;
    const struct torch_tensor *gradient;
} accumulation;

static struct torch_tensor *(*real_gradient_of)(struct torch_tensor_body *);
static struct torch_tensor *gradient_of(struct torch_tensor_body *variable)
{
    struct torch_tensor *gradient = real_gradient_of(variable);
    if (!accumulation.gradient) {
        accumulation = (struct accumulation){{variable}, gradient};
    }
    return gradient;
}

static void *(*real_accumulate)(void *, word, word);
static void *accumulate(void *result, word node, word gradients)
{
    accumulation.gradient = NULL;
    real_accumulate(result, node, gradients);
    /* The node keeps its variable alive. Clearing this hides it from an outer accumulation. */
    if (accumulation.variable.body && accumulation.gradient) {
        torch_set_role_after(accumulation.gradient, FORMAT_ROLE_GRADIENT, &accumulation.variable);
    }
    accumulation.variable.body = NULL;
    struct record *record = capture_lock_if_open();
    if (record) {
        release_unpacked(record);
        capture_unlock(record);
    }
    return result;
}

/* Module.to gives each parameter new storage in this way. */
static void (*real_set_data)(const struct torch_tensor *, const struct torch_tensor *);
static void set_data(const struct torch_tensor *tensor, const struct torch_tensor *data)
{
    torch_set_role_after(data, FORMAT_ROLE_PARAMETER, tensor);
    real_set_data(tensor, data);
}

#define SAVE_HOOK HOOK("_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb", save, real_save)

static const struct hook role_hooks[] = {
    SAVE_HOOK,
    HOOK("_ZN5torch8autograd13SavedVariable10reset_dataEv", reset, real_reset),
    HOOK("_ZN3c1010TensorImpl12mutable_gradEv", gradient_of, real_gradient_of),
    HOOK("_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE", accumulate,
         real_accumulate),
};
const struct torch_hooks torch_role_hooks = {role_hooks, CAPTURE_COUNT(role_hooks),
                                             "libtorch_cpu.so", 4,
                                             "gradients and saved tensors have no role"};

/* Newer versions hold a node by another kind of pointer, which is passed in the same way. */
static const struct hook function_role_hooks[] = {
    SAVE_HOOK,
    HOOK("_ZNK2at10TensorBase8set_dataERKS0_", set_data, real_set_data),
    HOOK("_ZNK5torch8autograd13SavedVariable6unpackESt10shared_ptrINS0_4NodeEE", unpack,
         real_unpack),
    HOOK("_ZNK5torch8autograd13SavedVariable6unpackEN3c1013intrusive_ptrINS0_4NodeENS2_6detail"
         "34intrusive_target_default_null_typeIS4_EEEE",
         unpack, real_unpack),
};
const struct torch_hooks torch_function_role_hooks = {
    function_role_hooks, CAPTURE_COUNT(function_role_hooks), "libtorch_python.so", 2,
    "moved parameters, and tensors that custom functions save, have no role"};
