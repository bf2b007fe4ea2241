/*
 * Marks storage that a graph has saved for backward, until the graph lets go. The mark is taken off
 * only if the storage outlives that, so what backward frees is still listed as saved at the peak.
 *
 * A SavedVariable starts with the tensor that it keeps. Its destructor is inline, so its end is
 * inferred: it is reset, it is read back by a custom function, or its node dies. One may be counted
 * out twice, which errs towards no role. None of this runs in inference.
 */
#include "capture/torch/roles.h"

enum {
    /* The top of a slot's writer_state counts its savers, as far as it can. */
    ONE_SAVER = 0x10,
    SAVERS_MASK = 0xF0,
    MAX_INPUTS = 8,
    MAX_UNPACKED = 4096,
    REMEMBERED_SAVES = 16384,
    NODE_HASH_BITS = 13,
};

/* Finds a row again once the lock has been released and the storage may have gone. */
struct row_name {
    uint64_t address;
    uint32_t born;
    uint32_t ledger;
};

/* The record's lock guards these. Saves are numbered from 1, and chained by their node's hash. */
static struct save {
    const void *node;
    struct row_name row;
    uint64_t previous;
} saves[REMEMBERED_SAVES];
static uint64_t latest_saves[1 << NODE_HASH_BITS];
static uint64_t save_count;
static struct row_name unpacked[MAX_UNPACKED];
static size_t unpacked_count;

/* An operator saves its inputs, then joins its node to its results, and then saves those. */
static _Thread_local struct {
    const void *node;
    size_t input_count;
    struct row_name inputs[MAX_INPUTS];
} recent;

/* The address is 0 unless the row is counted as saved. */
static struct row_name name_if_saved(const struct format_slot *slot)
{
    return slot && slot->writer_state & SAVERS_MASK
               ? (struct row_name){slot->address, (uint32_t)slot->born, slot->ledger}
               : (struct row_name){0};
}

static void release_row(struct record *record, struct row_name name)
{
    /* Python may strand a tensor as it shuts down, and the report is of the moment before that. */
    if (record->marks[FORMAT_MARK_EXIT].event) {
        return;
    }
    struct format_slot *slot = record_find(record, name.ledger, name.address);
    if (!slot || (uint32_t)slot->born != name.born || !(slot->writer_state & SAVERS_MASK)) {
        return;
    }
    slot->writer_state -= ONE_SAVER;
    if (!(slot->writer_state & SAVERS_MASK) && slot->role == FORMAT_ROLE_SAVED_FOR_BACKWARD) {
        slot->role = FORMAT_ROLE_UNKNOWN;
    }
}

static uint64_t *latest_save_of(const void *node)
{
    return &latest_saves[(uintptr_t)node * HASH_MULTIPLIER >> (64 - NODE_HASH_BITS)];
}

static void remember_save(struct row_name row)
{
    uint64_t *latest = latest_save_of(recent.node);
    saves[++save_count % REMEMBERED_SAVES] = (struct save){recent.node, row, *latest};
    *latest = save_count;
}

static void count_saver(const struct torch_tensor *saved, bool node_is_known)
{
    struct record *record = torch_lock_for(saved);
    if (!record) {
        return;
    }
    struct format_slot *slot = torch_row_of_tensor(record, saved);
    if (slot && (!slot->role || slot->role == FORMAT_ROLE_SAVED_FOR_BACKWARD)) {
        slot->role = FORMAT_ROLE_SAVED_FOR_BACKWARD;
        if ((slot->writer_state & SAVERS_MASK) != SAVERS_MASK) {
            slot->writer_state += ONE_SAVER;
        }
        if (node_is_known) {
            remember_save(name_if_saved(slot));
        } else if (recent.input_count < MAX_INPUTS) {
            recent.inputs[recent.input_count++] = name_if_saved(slot);
        }
    }
    capture_unlock(record);
}

static void (*real_save)(struct torch_tensor *, word, bool, bool);
static void save(struct torch_tensor *saved, word tensor, bool is_output, bool is_view)
{
    real_save(saved, tensor, is_output, is_view);
    count_saver(saved, is_output);
}

/* A custom function saves everything once its node is in place. */
static void save_for_function(struct torch_tensor *saved, word tensor, bool is_output, bool is_view)
{
    real_save(saved, tensor, is_output, is_view);
    count_saver(saved, true);
}

/* An Edge starts with its node. */
static void (*real_join)(word, const void *const *);
static void join(word tensor, const void *const *edge)
{
    recent.node = *edge;
    struct record *record = recent.input_count ? capture_lock_if_open() : NULL;
    if (record) {
        for (size_t at = 0; at < recent.input_count; at++) {
            remember_save(recent.inputs[at]);
        }
        capture_unlock(record);
    }
    recent.input_count = 0;
    real_join(tensor, edge);
}

/* The base class's destructor, so the node's saved tensors have gone by now. */
static void (*real_end_node)(const void *);
static void end_node(const void *node)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        uint64_t *link = latest_save_of(node);
        while (*link && save_count - *link < REMEMBERED_SAVES) {
            struct save *entry = &saves[*link % REMEMBERED_SAVES];
            if (entry->node == node) {
                release_row(record, entry->row);
                *link = entry->previous;
            } else {
                link = &entry->previous;
            }
        }
        capture_unlock(record);
    }
    real_end_node(node);
}

static void (*real_reset)(struct torch_tensor *);
static void reset(struct torch_tensor *saved)
{
    struct row_name name = {0};
    struct record *record = torch_lock_for(saved);
    if (record) {
        name = name_if_saved(torch_row_of_tensor(record, saved));
        capture_unlock(record);
    }
    real_reset(saved);
    if (name.address && (record = capture_lock_if_open())) {
        release_row(record, name);
        capture_unlock(record);
    }
}

static void *(*real_unpack)(struct torch_tensor *, const struct torch_tensor *, word);
static void *unpack(struct torch_tensor *result, const struct torch_tensor *saved, word node)
{
    struct record *record = torch_lock_for(saved);
    if (record) {
        struct row_name name = name_if_saved(torch_row_of_tensor(record, saved));
        if (name.address && unpacked_count < MAX_UNPACKED) {
            unpacked[unpacked_count++] = name;
        }
        capture_unlock(record);
    }
    return real_unpack(result, saved, node);
}

void torch_settle_saved(void)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        while (unpacked_count) {
            release_row(record, unpacked[--unpacked_count]);
        }
        capture_unlock(record);
    }
}

#define SAVE_SYMBOL "_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb"
#define END_NODE_HOOK HOOK("_ZN5torch8autograd4NodeD2Ev", end_node, real_end_node)

/* Older versions have no such destructor to hook, and reset a node's tensors as it dies. */
static const struct hook saving_hooks[] = {
    HOOK(SAVE_SYMBOL, save, real_save),
    HOOK("_ZN5torch8autograd13SavedVariable10reset_dataEv", reset, real_reset),
    HOOK("_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE", join, real_join),
    END_NODE_HOOK,
};
const struct torch_hooks torch_saving_hooks = {saving_hooks, CAPTURE_COUNT(saving_hooks),
                                               "libtorch_cpu.so", 2, "saved tensors have no role"};

/* Newer versions hold a node by another kind of pointer, which is passed in the same way. */
static const struct hook function_saving_hooks[] = {
    HOOK(SAVE_SYMBOL, save_for_function, real_save),
    HOOK("_ZNK5torch8autograd13SavedVariable6unpackESt10shared_ptrINS0_4NodeEE", unpack,
         real_unpack),
    HOOK("_ZNK5torch8autograd13SavedVariable6unpackEN3c1013intrusive_ptrINS0_4NodeENS2_6detail"
         "34intrusive_target_default_null_typeIS4_EEEE",
         unpack, real_unpack),
    END_NODE_HOOK,
};
const struct torch_hooks torch_function_saving_hooks = {
    function_saving_hooks, CAPTURE_COUNT(function_saving_hooks), "libtorch_python.so", 1,
    "tensors that custom functions save have no role"};
