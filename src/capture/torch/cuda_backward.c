/*
 * On CUDA, a backward pass runs on a thread that has no Python stack. Its allocations go to the
 * line that began the pass, whatever other threads, such as a data loader's, do meanwhile.
 */
#include "capture/site.h"
#include "capture/torch/cuda.h"

enum { BACKWARD_SEED = 0x6277 };

static _Thread_local bool is_backward_thread;

struct record *torch_cuda_lock(struct record_buffer *buffer)
{
    struct record *record = site_lock_for_array(buffer);
    if (record && buffer->flags & FORMAT_SLOT_BORROWED_SITE) {
        is_backward_thread = true;
        format_ref site = record_recall(record, hash_word(BACKWARD_SEED, 1));
        if (site) {
            buffer->site = site;
            buffer->operation = record_string(record, "backward");
        }
    }
    return record;
}

/* Each pass calls this once, on the thread that begins it. Checkpoints begin one inside another. */
static void (*real_prepare_threads)(void *engine);
static void prepare_threads(void *engine)
{
    struct record *record = is_backward_thread ? NULL : capture_lock_if_open();
    if (record) {
        format_ref site = python_site(record);
        if (site) {
            record_remember(record, hash_word(BACKWARD_SEED, 1), site);
        }
        capture_unlock(record);
    }
    real_prepare_threads(engine);
}

static const struct hook backward_hooks[] = {
    HOOK("_ZN5torch8autograd6Engine30initialize_device_threads_poolEv", prepare_threads,
         real_prepare_threads),
};
const struct torch_hooks torch_backward_hooks = {backward_hooks, CAPTURE_COUNT(backward_hooks),
                                                 "libtorch_cpu.so"};
