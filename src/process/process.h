/* The one record of this process: when it opens, where it goes, and what a fork does to it. */
#ifndef MEMTALLY_PROCESS_H
#define MEMTALLY_PROCESS_H

#include "os/limits.h"
#include "record/record.h"

/* NULL until process_start. The memory is never released, and is wiped in a forked child. */
extern struct record *_Atomic process_record;

struct process_options {
    /* The run to join or, if NULL, see `new_run_in`. */
    const char *run;
    /* As memtally_options.directory. */
    const char *new_run_in;
    bool in_memory;
    /* Opens the record at its first use, so that shell helpers leave no file. */
    bool lazy;
    /* Hooks depend on the record, so process_stop does nothing. */
    bool permanent;
};

/* Returns a memtally_error. */
int process_start(const struct process_options *options);
void process_stop(void);
/* Empty for a record in memory. */
const char *process_run_path(void);

/* Where the observer keeps what outlasts a record: a fork, or a stop and a new start. */
void *_Atomic *process_observer(void);

/* Replaces `remaining` if a device has less room. It may wait a little for a first reading. */
typedef void process_device_limit(struct os_remaining *remaining, bool may_wait);
void process_set_device_limit(process_device_limit *limit);
/* os_remaining_memory, with this process's devices as further limits. */
void process_remaining_memory(struct os_remaining *remaining, bool may_wait);

/* os_memory_is_steady, unless a device is a limit. */
bool process_memory_is_steady(struct os_memory_trace *trace);

/* Opens the record; unlocks it and returns false if that cannot be done. */
bool process_open_locked(struct record *record);

/* Returns the record, open and locked, or NULL if nothing is being recorded. */
static inline struct record *process_lock(void)
{
    struct record *record = atomic_load_explicit(&process_record, memory_order_acquire);
    if (!record) {
        return NULL;
    }
    lock_acquire(&record->lock);
    return record->header || process_open_locked(record) ? record : NULL;
}

/* The same, but never opens the record: with none, there is nothing to free. */
static inline struct record *process_lock_if_open(void)
{
    struct record *record = atomic_load_explicit(&process_record, memory_order_acquire);
    if (!record) {
        return NULL;
    }
    lock_acquire(&record->lock);
    if (!record->header) {
        lock_release(&record->lock);
        return NULL;
    }
    return record;
}

static inline void process_unlock(struct record *record)
{
    lock_release(&record->lock);
}

/* These take the lock themselves. What they set also holds in the records of forked children. */

/* Returns the ledger's number, or a memtally_error. Does not open the record. */
int process_ledger(const char *device, enum format_kind kind);
void process_set_flag(enum format_header_flag flag);
void process_note_gap(const char *sentence);

/*
 * A program may carry a static copy of the library beside the preloaded one. The preloaded one
 * exports its state under this name, so that both write one record. Returns NULL unless `build`
 * is its own.
 */
__attribute__((visibility("default"))) void *memtally_shared_process(const char *build);
void *process_share(const char *build);

#endif
