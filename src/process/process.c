#include "process/process.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "memtally.h"
#include "observer/join.h"
#include "process/title.h"
#include "runs/runs.h"

#pragma weak memtally_shared_process

enum { MAX_STANDING_GAPS = 8 };

/* What a forked child needs to open a record of its own. The record's lock guards it. */
struct process {
    struct record *_Atomic record;
    void *_Atomic observer;
    process_device_limit *_Atomic device_limit;
    bool started;
    bool permanent;
    uint32_t starting_pid;
    uint32_t flags;
    unsigned ledger_count;
    struct {
        char device[FORMAT_DEVICE_BYTES];
        enum format_kind kind;
    } ledgers[FORMAT_MAX_LEDGERS];
    unsigned gap_count;
    char gaps[MAX_STANDING_GAPS][FORMAT_GAP_BYTES];
    char run[OS_PATH_BYTES];
    /* Here and not on the stack, since the first allocation may be on a tiny one. */
    struct format_identity identity;
    char scratch[OS_PATH_BYTES + 64];
};

RECORD_HOT_DATA struct record *_Atomic process_record;
static struct process own_process;
static struct process *_Atomic process = &own_process;

void *process_share(const char *build)
{
    return strcmp(build, MEMTALLY_VERSION) == 0 ? &own_process : NULL;
}

/* For platforms that cannot wipe memory on fork. Reading first leaves a wiped page untouched. */
static void forget_parent_record(void)
{
    struct record *record = process_record;
    if (record && (record->lock.exit || atomic_load(&record->lock.held))) {
        memset(record, 0, sizeof *record);
    }
}

static struct record *find_or_make_record(void)
{
    struct process *shared =
        memtally_shared_process ? memtally_shared_process(MEMTALLY_VERSION) : NULL;
    if (shared) {
        process = shared;
    }
    struct record *record = process->record;
    if (!record) {
        struct record *fresh = os_allocate(sizeof *fresh);
        if (!fresh) {
            return NULL;
        }
        os_wipe_in_children(fresh, sizeof *fresh);
        if (atomic_compare_exchange_strong(&process->record, &record, fresh)) {
            os_after_fork_in_child(forget_parent_record);
            lock_allow_favourites();
            record = fresh;
        } else {
            os_release(fresh, sizeof *fresh);
        }
    }
    process_record = record;
    return record;
}

static void note_file_trouble(struct record *record, int error)
{
    char sentence[FORMAT_GAP_BYTES];
    snprintf(sentence, sizeof sentence,
             "The record's file could not be created (%s), so it will not outlast the process.",
             os_error_text(error));
    record_note_gap(record, sentence);
}

static void replay_settings(struct record *record)
{
    struct process *self = process;
    for (unsigned at = 0; at < self->ledger_count; at++) {
        record_add_ledger(record, self->ledgers[at].device, self->ledgers[at].kind);
    }
    for (unsigned at = 0; at < self->gap_count; at++) {
        record_note_gap(record, self->gaps[at]);
    }
    bool forked = self->identity.pid != self->starting_pid;
    record_set_flag(record, self->flags | (forked ? FORMAT_FORKED : 0));
}

/* Falls back to memory. Returns the errno value of the file's failure, or 0. */
static int open_record(struct record *record)
{
    struct process *self = process;
    struct format_identity *identity = &self->identity;
    memset(identity, 0, sizeof *identity);
    os_identify(identity);
    size_t length = os_arguments(self->scratch, sizeof self->scratch);
    title_from_arguments(self->scratch, length, identity->title, sizeof identity->title);

    int error = 0;
    if (self->run[0]) {
        /* exec keeps the pid and containers repeat it, so the time is part of the name. */
        snprintf(self->scratch, sizeof self->scratch, "%s/%lu-%llx" FORMAT_SUFFIX, self->run,
                 (unsigned long)identity->pid, (unsigned long long)identity->wall_ns);
        error = record_open(record, self->scratch, identity);
    }
    if (error) {
        snprintf(self->scratch, sizeof self->scratch, "%s/" RUNS_UNRECORDED_PREFIX "%d", self->run,
                 error);
        os_file_touch(self->scratch);
    }
    if (record->header || record_open(record, NULL, identity) == 0) {
        replay_settings(record);
        observer_join_record(record);
        if (error) {
            note_file_trouble(record, error);
        }
    }
    return error;
}

RECORD_RARE bool process_open_locked(struct record *record)
{
    if (process->started) {
        int saved_errno = errno;
        open_record(record);
        errno = saved_errno;
    }
    if (!record->header) {
        lock_release(&record->lock);
        return false;
    }
    return true;
}

static int start_locked(struct record *record, const struct process_options *options,
                        const char *run, int run_error)
{
    struct process *self = process;
    self->started = true;
    self->starting_pid = os_process_id();
    snprintf(self->run, sizeof self->run, "%s", run_error ? "" : run);
    if (options->lazy) {
        return MEMTALLY_OK;
    }
    int file_error = open_record(record);
    if (!record->header) {
        self->started = false;
        return MEMTALLY_ERROR_NO_MEMORY;
    }
    if (run_error) {
        note_file_trouble(record, run_error);
    }
    return run_error || file_error ? MEMTALLY_ERROR_FILE : MEMTALLY_OK;
}

static bool has_started(struct record *record, bool permanent)
{
    lock_acquire(&record->lock);
    bool started = process->started;
    process->permanent |= permanent;
    lock_release(&record->lock);
    return started;
}

int process_start(const struct process_options *options)
{
    int saved_errno = errno;
    struct record *record = find_or_make_record();
    int result = record ? MEMTALLY_OK : MEMTALLY_ERROR_NO_MEMORY;
    if (record && !has_started(record, options->permanent)) {
        /* Making a run lists directories, which allocates, so it cannot happen under the lock. */
        char new_run[OS_PATH_BYTES] = "";
        bool needs_run = !options->run && !options->in_memory;
        int run_error = needs_run ? runs_create(options->new_run_in, new_run) : 0;
        lock_acquire(&record->lock);
        if (!process->started) {
            const char *run = options->run && !options->in_memory ? options->run : new_run;
            result = start_locked(record, options, run, run_error);
        }
        lock_release(&record->lock);
    }
    errno = saved_errno;
    return result;
}

static void mark_closed(struct record *record)
{
    record_mark_exit(record);
    atomic_store(&record->header->state, FORMAT_STATE_CLOSED);
}

void process_stop(void)
{
    struct record *record = process_record;
    if (!record) {
        return;
    }
    lock_acquire(&record->lock);
    struct process *self = process;
    if (!self->permanent) {
        if (record->header) {
            mark_closed(record);
            observer_leave_record(record);
            record_close(record);
        }
        self->started = false;
        self->flags = self->ledger_count = self->gap_count = 0;
        self->run[0] = '\0';
    }
    lock_release(&record->lock);
}

/*
 * The record stays mapped, since other threads and later destructors may still use it. exit() in
 * a signal handler may have interrupted this very thread under the lock, so the wait is bounded.
 */
__attribute__((destructor)) static void close_at_exit(void)
{
    struct record *record = process_record;
    if (record && lock_acquire_soon(&record->lock)) {
        if (record->header) {
            mark_closed(record);
        }
        lock_release(&record->lock);
    }
}

void *_Atomic *process_observer(void)
{
    return &process->observer;
}

void process_set_device_limit(process_device_limit *limit)
{
    process->device_limit = limit;
}

void process_remaining_memory(struct os_remaining *remaining, bool may_wait)
{
    os_remaining_memory(remaining, may_wait);
    process_device_limit *limit = process->device_limit;
    if (limit) {
        limit(remaining, may_wait);
    }
}

bool process_memory_is_steady(struct os_memory_trace *trace)
{
    return !process->device_limit && os_memory_is_steady(trace);
}

const char *process_run_path(void)
{
    return process->run;
}

static int find_or_add_ledger(struct record *record, const char *device, enum format_kind kind)
{
    struct process *self = process;
    if (!self->started) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    unsigned count = self->ledger_count;
    for (unsigned at = 0; at < count; at++) {
        if (self->ledgers[at].kind == kind && strcmp(self->ledgers[at].device, device) == 0) {
            return (int)at;
        }
    }
    if (count == FORMAT_MAX_LEDGERS) {
        if (record->header) {
            record_note_gap(record, "There are over 200 ledgers; later devices are not counted.");
        }
        return MEMTALLY_ERROR_LIMIT;
    }
    snprintf(self->ledgers[count].device, FORMAT_DEVICE_BYTES, "%s", device);
    self->ledgers[count].kind = kind;
    self->ledger_count++;
    if (record->header) {
        record_add_ledger(record, device, kind);
    }
    return (int)count;
}

int process_ledger(const char *device, enum format_kind kind)
{
    struct record *record = process_record;
    if (!record) {
        return MEMTALLY_ERROR_NOT_STARTED;
    }
    lock_acquire(&record->lock);
    int ledger = find_or_add_ledger(record, device, kind);
    lock_release(&record->lock);
    return ledger;
}

void process_set_flag(enum format_header_flag flag)
{
    struct record *record = process_record;
    if (record) {
        lock_acquire(&record->lock);
        process->flags |= flag;
        if (record->header) {
            record_set_flag(record, flag);
        }
        lock_release(&record->lock);
    }
}

void process_note_gap(const char *sentence)
{
    struct record *record = process_lock();
    if (!record) {
        return;
    }
    struct process *self = process;
    uint32_t known = record->header->gap_count;
    record_note_gap(record, sentence);
    if (record->header->gap_count != known && self->gap_count < MAX_STANDING_GAPS) {
        snprintf(self->gaps[self->gap_count], FORMAT_GAP_BYTES, "%s", sentence);
        self->gap_count++;
    }
    process_unlock(record);
}
