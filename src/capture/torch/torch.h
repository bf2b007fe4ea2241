/*
 * PyTorch, reached without its headers: calls between its libraries are redirected by name.
 *
 * Hooks are written for the x86-64 C++ calling convention. A Tensor is returned through a hidden
 * first argument, an ArrayRef takes two words, and arguments that a hook does not read are passed
 * on as plain words. C++ exceptions pass through, so no hook may depend on regaining control.
 */
#ifndef MEMTALLY_CAPTURE_TORCH_H
#define MEMTALLY_CAPTURE_TORCH_H

#include "capture/python/python.h"
#include "capture/torch/layout.h"

typedef uintptr_t word;

/* One file's hooks. */
struct torch_hooks {
    const struct hook *hooks;
    size_t count;
    /* Patch only the library whose name starts so; NULL means all that link to libc10. */
    const char *library;
    /* How many, from the first on, every supported version has; and what is lost without them. */
    size_t required;
    const char *loss;
};

extern const struct torch_hooks torch_allocator_hooks;
extern const struct torch_hooks torch_failure_hooks;
extern const struct torch_hooks torch_creation_hooks;
extern const struct torch_hooks torch_loading_hooks;
extern const struct torch_hooks torch_view_hooks;
extern const struct torch_hooks torch_borrowing_hooks;
extern const struct torch_hooks torch_mapping_hooks;

/* The ledger of `cpu` arrays. */
extern uint8_t torch_cpu_ledger;

/* Notes that this version of PyTorch is not fully supported, and what is therefore missing. */
void torch_note_gap(const char *loss);

/* ---- tensor.c ---- */

struct torch_type {
    int32_t dtype;
    size_t rank;
    const int64_t *sizes;
};

/* A slot's writer_state: how good its description is, and whether it is in the borrowed set. */
enum {
    TORCH_UNDESCRIBED = 0,
    TORCH_FLAT_BYTES = 1,
    TORCH_FLAT_TYPED = 2,
    TORCH_DESCRIBED = 3,
    TORCH_DESCRIPTION_MASK = 3,
    TORCH_LENT = 4,
};

bool torch_find_readers(void);
bool torch_layout_is_known(void);
/* A tensor's storage, or NULL if it holds no bytes or this version's layout is not the known one.
 */
struct torch_storage *torch_storage_of(const struct torch_tensor *tensor);
/* For a strided tensor with concrete sizes; PyTorch logs an error for any other. */
bool torch_type_of(const struct torch_tensor *tensor, struct torch_type *type);
/* 0 for a dtype that is newer than this library. */
size_t torch_item_bytes(int32_t dtype);
format_ref torch_store_type(struct record *record, const struct torch_type *type);
/* The ledger for a storage's device, or -1 if that device is not counted. */
int torch_ledger_of(const struct torch_storage *storage);
/* The row of exactly this storage, or NULL. */
struct format_slot *torch_row_of(const struct record *record, const struct torch_storage *storage);

/* ---- storage.c ---- */

/* Records a block that an allocator has just handed out, for the creation hooks to describe. */
void torch_track(struct record_buffer *buffer);
/* The same, for a buffer that has its site and operation. */
void torch_track_locked(struct record *record, struct record_buffer *buffer);
/* Ends the row of a block that an allocator is about to take back. */
void torch_untrack(unsigned ledger, const void *block);
void torch_untrack_locked(struct record *record, unsigned ledger, uintptr_t address);
void torch_note_failure(unsigned ledger, uint64_t bytes);
/* For an allocator that was asked for a block and tracked none. */
void torch_forget_type(void);

/* ---- loading.c ---- */

/* Describes a storage from a tensor that uses it, unless its row has a better description. */
void torch_describe(const struct torch_tensor *tensor);

/* ---- borrowed.c ---- */

bool torch_borrowing_start(void);
/* Counts a CPU storage whose memory is someone else's, once, until PyTorch lets go of it. */
void torch_borrow(struct torch_storage *storage, uint8_t flags);
/* Notes that a tensor's memory may come back as someone else's, and must not count again. */
void torch_lend(const struct torch_tensor *tensor);
/* With the lock held: a block that was lent out is being freed. */
void torch_end_loan(uintptr_t address);

/* ---- mapped.c ---- */

bool torch_mapping_start(void);
/* Counts a storage that has no row if it lies in a file or shared memory that PyTorch mapped. */
void torch_count_if_mapped(struct torch_storage *storage);
/* For a mapping that was made before the hooks were. */
void torch_adopt_mapping(const struct torch_storage *storage, uint8_t flags);

/* ---- modules.c and adopt.c, with the GIL held ---- */

bool torch_watch_modules(python_object *module_class);
void torch_adopt_tensors(python_object *torch);

#endif
