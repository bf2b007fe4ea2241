/* Puts the hooks in place as PyTorch's libraries load, and says so when one does not fit. */
#include <stdio.h>

#include "capture/torch/cuda.h"
#include "capture/torch/operators.h"
#include "capture/torch/roles.h"
#include "capture/torch/torch.h"

RECORD_HOT_DATA uint8_t torch_cpu_ledger;

static const struct torch_hooks *const groups[] = {
    &torch_allocator_hooks, &torch_failure_hooks,
#if defined(__x86_64__)
    &torch_creation_hooks,  &torch_loading_hooks,         &torch_view_hooks,
    &torch_borrowing_hooks, &torch_mapping_hooks,         &torch_role_hooks,
    &torch_saving_hooks,    &torch_function_saving_hooks, &torch_backward_hooks,
#endif
};

static enum { ABSENT, HOOKED, UNSUPPORTED } state;
/* For each group, which of its hooks some library calls. */
static uint64_t called[CAPTURE_COUNT(groups)];

void torch_note_gap(const char *loss)
{
    char sentence[FORMAT_GAP_BYTES];
    snprintf(sentence, sizeof sentence, "This build of PyTorch is not fully supported: %s.", loss);
    process_note_gap(sentence);
}

static bool prepare(void)
{
    int ledger = process_ledger("cpu", FORMAT_KIND_ARRAY);
    torch_cpu_ledger = (uint8_t)ledger;
    /* Counting allocations without their frees would be worse than counting nothing. */
    bool usable = ledger >= 0 && torch_borrowing_start() && torch_mapping_start();
    for (size_t at = 0; at < torch_allocator_hooks.count; at++) {
        usable = usable && objects_symbol(torch_allocator_hooks.hooks[at].symbol);
    }
    if (!usable) {
        torch_note_gap(torch_allocator_hooks.loss);
    }
    return usable;
}

static void patch(const struct object *object)
{
    if (!object_is(object, "libc10.so") && !object_needs(object, "libc10.so")) {
        return;
    }
    if (state == ABSENT) {
        state = prepare() ? HOOKED : UNSUPPORTED;
    }
    if (state == UNSUPPORTED) {
        return;
    }
    if (object_is(object, "libtorch_cpu.so") &&
        (!torch_find_readers() || CAPTURE_COUNT(groups) <= 2)) {
        torch_note_gap("dtypes and shapes, and mapped and borrowed tensors, are missing");
    }
    /* All in one pass, since the largest library has over 100,000 slots. */
    struct hook hooks[64];
    size_t firsts[CAPTURE_COUNT(groups) + 1] = {0};
    for (size_t at = 0, count = 0; at < CAPTURE_COUNT(groups); firsts[++at] = count) {
        const struct torch_hooks *group = groups[at];
        bool applies = !group->library || object_is(object, group->library);
        for (size_t index = 0; applies && index < group->count; index++) {
            hooks[count++] = group->hooks[index];
        }
    }
    uint64_t patched = object_patch(object, hooks, firsts[CAPTURE_COUNT(groups)]);
    for (size_t at = 0; at < CAPTURE_COUNT(groups); at++) {
        called[at] |= patched >> firsts[at] & ((UINT64_C(1) << (firsts[at + 1] - firsts[at])) - 1);
    }
    if (object_is(object, "libtorch_python.so") && !torch_watch_operators(object)) {
        torch_note_gap("operators are missing");
    }
}

static void check_groups(void)
{
    for (size_t at = 0; state == HOOKED && at < CAPTURE_COUNT(groups); at++) {
        uint64_t required = (UINT64_C(1) << groups[at]->required) - 1;
        if ((called[at] & required) != required) {
            torch_note_gap(groups[at]->loss);
        }
    }
}

static bool hook_python(bool late)
{
    python_object *module_class =
        python_attribute(python_module("torch.nn.modules.module"), "Module");
    if (!module_class) {
        return false;
    }
    check_groups();
    if (state == ABSENT) {
        torch_note_gap(torch_allocator_hooks.loss);
    } else if (!torch_watch_modules(module_class)) {
        torch_note_gap("module paths are missing");
    }
    python.Py_DecRef(module_class);
    if (late && state == HOOKED) {
        torch_adopt_tensors(python_module("torch"));
    }
    return true;
}

const struct runtime torch_runtime = {.object_loaded = patch, .python_imported = hook_python};
