/* Which of PyTorch's operators a thread is running, as Python called it. */
#ifndef MEMTALLY_CAPTURE_TORCH_OPERATORS_H
#define MEMTALLY_CAPTURE_TORCH_OPERATORS_H

#include "capture/capture.h"

/* This thread's latest call of an operator, which may have returned or thrown since. */
struct torch_operator_call {
    uint64_t index;
    const uintptr_t *return_slot;
    uintptr_t return_address;
};

extern _Thread_local struct torch_operator_call torch_operator_call;

/* Redirects the calls that libtorch_python makes. Call it after that library's other hooks. */
bool torch_watch_operators(const struct object *object);
format_ref torch_store_operator(struct record *record, uint64_t key);

/* The running operator's name as a STRING node, or 0. It reclaims no nodes. */
static inline format_ref torch_operator(struct record *record)
{
    enum { OPERATOR_SEED = 0x6f70, DEEPEST_CALL_BYTES = 256 * 1024 };
    /* A call is still going on while its return address is in place, higher up this stack. */
    const struct torch_operator_call *call = &torch_operator_call;
    uintptr_t depth = (uintptr_t)call->return_slot - (uintptr_t)__builtin_dwarf_cfa();
    if (!RECORD_LIKELY(depth < DEEPEST_CALL_BYTES && *call->return_slot == call->return_address)) {
        return 0;
    }
    uint64_t key = hash_word(OPERATOR_SEED, call->index);
    format_ref name = record_recall(record, key);
    return RECORD_LIKELY(name) ? name : torch_store_operator(record, key);
}

#endif
