/* The room that is left on this process's GPUs, from the supervisor's readings in the run file. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "capture/cuda/cuda.h"
#include "watch/gpu_format.h"

enum { WAIT_STEP_MICROSECONDS = 5000, MOST_WAITS = 400 };

/* A supervisor that has once kept us waiting in vain is not waited for again. */
static _Atomic bool has_waited_in_vain;

static bool read_at(int file, void *into, size_t bytes, size_t offset)
{
    return pread(file, into, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool read_own_gpus(int file, const char *record_name, struct watch_gpu *gpus)
{
    char name[WATCH_RECORD_NAME_BYTES];
    for (size_t entry = WATCH_HEADER_BYTES;
         read_at(file, name, sizeof name, entry + offsetof(struct watch_process, record));
         entry += WATCH_PROCESS_BYTES) {
        if (strncmp(name, record_name, sizeof name) == 0) {
            return read_at(file, gpus, WATCH_MAX_PROCESS_GPUS * sizeof *gpus,
                           entry + offsetof(struct watch_process, gpus));
        }
    }
    return false;
}

static const struct watch_gpu_reading *reading_of(const struct watch_gpu *gpus,
                                                  const struct format_ledger *driver)
{
    for (size_t at = 0; at < WATCH_MAX_PROCESS_GPUS; at++) {
        if (gpus[at].last_turn && memcmp(gpus[at].uuid, driver->uuid, sizeof driver->uuid) == 0) {
            return &gpus[at].last[gpus[at].last_turn & 1];
        }
    }
    return NULL;
}

/* PyTorch's or JAX's, if one has reported its figures. */
static const struct format_pool *pool_on(const struct format_header *record, const char *device)
{
    for (uint32_t at = 0; at < record->ledger_count; at++) {
        const struct format_ledger *ledger = &record->ledgers[at];
        if (ledger->kind == FORMAT_KIND_ARRAY && strcmp(ledger->device, device) == 0 &&
            ledger->pool.in_use_bytes != FORMAT_UNKNOWN) {
            return &ledger->pool;
        }
    }
    return NULL;
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
    return used < limit ? limit - used : 0;
}

static void tighten_to(struct os_remaining *remaining, uint64_t room, uint64_t limit,
                       const char *device)
{
    if (room < remaining->bytes) {
        *remaining = (struct os_remaining){room, limit, OS_LIMIT_GPU, remaining->partial};
        snprintf(remaining->where, sizeof remaining->where, "%s", device);
    }
}

/* Returns whether there is a reading of every GPU. */
static bool tighten_from(const struct format_header *record, const struct watch_gpu *gpus,
                         struct os_remaining *remaining)
{
    bool has_all = true;
    for (int device = 0; device < CUDA_MAX_DEVICES; device++) {
        int ledger = cuda_ledger(device, FORMAT_KIND_DRIVER);
        const struct format_ledger *driver = ledger < 0 ? NULL : &record->ledgers[ledger];
        if (!driver || !gpu_has_uuid(driver->uuid)) {
            continue;
        }
        const struct watch_gpu_reading *reading = reading_of(gpus, driver);
        has_all = has_all && reading;
        if (!reading || reading->total_bytes == FORMAT_UNKNOWN) {
            continue;
        }
        uint64_t used = gpu_carry(reading->used_bytes, reading, gpu_recorded_bytes(record, driver));
        /* What a pool has cached counts as free, as a cgroup's file cache does. */
        const struct format_pool *pool = pool_on(record, driver->device);
        bool has_size = pool && pool->reserved_bytes != FORMAT_UNKNOWN;
        uint64_t cached = has_size ? left_of(pool->reserved_bytes, pool->in_use_bytes) : 0;
        tighten_to(remaining, left_of(reading->total_bytes, used) + cached, reading->total_bytes,
                   driver->device);
        if (pool && pool->limit_bytes != FORMAT_UNKNOWN) {
            tighten_to(remaining, left_of(pool->limit_bytes, pool->in_use_bytes), pool->limit_bytes,
                       driver->device);
        }
    }
    return has_all;
}

/* Returns false if the supervisor has yet to start, or to read one of the GPUs. */
static bool try_to_tighten(const struct format_header *record, const char *record_name,
                           struct os_remaining *remaining)
{
    char path[OS_PATH_BYTES + sizeof WATCH_FILE_NAME];
    snprintf(path, sizeof path, "%s/" WATCH_FILE_NAME, process_run_path());
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return errno != ENOENT;
    }
    struct watch_gpu gpus[WATCH_MAX_PROCESS_GPUS];
    bool is_done = !os_file_in_use(file) || (read_own_gpus(file, record_name, gpus) &&
                                             tighten_from(record, gpus, remaining));
    close(file);
    return is_done;
}

/* A forked child inherits its parent's ledgers, but not its GPUs. */
static bool uses_a_gpu(const struct format_header *record)
{
    bool found = false;
    for (uint32_t at = 0; !found && at < record->ledger_count; at++) {
        found = gpu_has_uuid(record->ledgers[at].uuid);
    }
    return found;
}

/* The record is never closed under the hooks, and its figures are each read whole. */
static void tighten(struct os_remaining *remaining, bool may_wait)
{
    const struct record *record = process_record;
    const char *name = record->header && record->on_disk ? strrchr(record->file.path, '/') : NULL;
    if (!name || !uses_a_gpu(record->header)) {
        return;
    }
    for (unsigned waits = 0;
         !try_to_tighten(record->header, name + 1, remaining) && may_wait && !has_waited_in_vain;
         waits++) {
        has_waited_in_vain = waits == MOST_WAITS;
        usleep(WAIT_STEP_MICROSECONDS);
    }
}

void cuda_offer_limit(void)
{
    process_set_device_limit(tighten);
}
