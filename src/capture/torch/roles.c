/* Sets roles, and finds gradients. None of this needs the GIL. */
#include "capture/torch/roles.h"

struct format_slot *torch_row_of_tensor(const struct record *record,
                                        const struct torch_tensor *tensor)
{
    /* Checking the layout may note a gap, which cannot be done under the lock. */
    const struct torch_storage *storage = torch_layout_is_known() ? torch_storage_of(tensor) : NULL;
    return storage ? torch_row_of(record, storage) : NULL;
}

struct record *torch_lock_for(const struct torch_tensor *tensor)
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
    struct record *record = torch_lock_for(tensor);
    if (record) {
        struct format_slot *slot = torch_row_of_tensor(record, tensor);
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
    struct record *record = torch_lock_for(tensor);
    if (!record) {
        return;
    }
    struct format_slot *slot = torch_row_of_tensor(record, tensor);
    const struct format_slot *owner = torch_row_of_tensor(record, parameter);
    if (role == FORMAT_ROLE_GRADIENT) {
        record->header->backward_event = record->commit;
    }
    bool is_parameter = owner && owner->role == FORMAT_ROLE_PARAMETER;
    if ((is_parameter || role != FORMAT_ROLE_PARAMETER) && take_role(slot, role) && is_parameter &&
        !slot->label) {
        record_publish(&slot->label, owner->label);
    }
    capture_unlock(record);
}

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
    torch_settle_saved();
    return result;
}

/* Module.to gives each parameter new storage in this way. */
static void (*real_set_data)(const struct torch_tensor *, const struct torch_tensor *);
static void set_data(const struct torch_tensor *tensor, const struct torch_tensor *data)
{
    torch_set_role_after(data, FORMAT_ROLE_PARAMETER, tensor);
    real_set_data(tensor, data);
}

static const struct hook role_hooks[] = {
    HOOK("_ZN3c1010TensorImpl12mutable_gradEv", gradient_of, real_gradient_of),
    HOOK("_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE", accumulate,
         real_accumulate),
    HOOK("_ZNK2at10TensorBase8set_dataERKS0_", set_data, real_set_data),
};
const struct torch_hooks torch_role_hooks = {role_hooks, CAPTURE_COUNT(role_hooks), NULL, 3,
                                             "gradients and moved parameters have no role"};
