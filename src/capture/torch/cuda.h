/* What the rest of the PyTorch hooks need to know of CUDA. */
#ifndef MEMTALLY_CAPTURE_TORCH_CUDA_H
#define MEMTALLY_CAPTURE_TORCH_CUDA_H

#include "capture/torch/torch.h"

/* The ledger of a CUDA device, or -1 until an allocator has reported a block on it. */
int torch_cuda_ledger(int device);
/* torch_ledger_of for storage made before start(), which opens a ledger or else notes a gap. */
int torch_ledger_for_adoption(const struct torch_storage *storage);
/* Notes a gap for a new storage on a device or from an allocator that is not counted. */
void torch_note_uncounted(const struct torch_storage *storage);

/* ---- cuda_backward.c ---- */

extern const struct torch_hooks torch_backward_hooks;

/* site_lock_for_array, for a buffer on a GPU. On a backward thread it also sets the operation. */
struct record *torch_cuda_lock(struct record_buffer *buffer);

/* ---- cuda_pinned.c ---- */

/* c10::Allocator::allocate. A DataPtr is returned as any large struct is, on each architecture. */
typedef struct torch_data_pointer torch_allocate_function(void *allocator, size_t bytes);

/* Wraps `allocate` in the virtual table of an allocator's class, if it has been constructed. */
void torch_wrap_allocator(void *allocator, torch_allocate_function *wrapper,
                          torch_allocate_function **real);
void torch_find_pinned_allocator(const struct object *object);
/* Call it under the loader's lock, until it has taken effect. */
void torch_wrap_pinned_allocator(void);

#endif
