/* The room that is left on this process's GPUs, from the supervisor's readings in the run file. */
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

/* What a pool has cached counts as free, as a cgroup's file cache does. */
static uint64_t cached_bytes(const struct format_header *record, int device)
{
    int ledger = cuda_ledger(device, FORMAT_KIND_ARRAY);
    const struct format_pool *pool = ledger < 0 ? NULL : &record->ledgers[ledger].pool;
    bool is_known = pool && pool->reserved_bytes != FORMAT_UNKNOWN &&
                    pool->in_use_bytes <= pool->reserved_bytes;
    return is_known ? pool->reserved_bytes - pool->in_use_bytes : 0;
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
        uint64_t room = (used < reading->total_bytes ? reading->total_bytes - used : 0) +
                        cached_bytes(record, device);
        if (room < remaining->bytes) {
            *remaining =
                (struct os_remaining){room, reading->total_bytes, OS_LIMIT_GPU, remaining->partial};
            snprintf(remaining->where, sizeof remaining->where, "cuda:%d", device);
        }
    }
    return has_all;
}

/* The record is never closed under the hooks, and its figures are each read whole. */
static void tighten(struct os_remaining *remaining, bool may_wait)
{
    const struct record *record = process_record;
    const char *name = record->header && record->on_disk ? strrchr(record->file.path, '/') : NULL;
    char path[OS_PATH_BYTES + sizeof WATCH_FILE_NAME];
    snprintf(path, sizeof path, "%s/" WATCH_FILE_NAME, process_run_path());
    int file = name ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    for (unsigned waits = 0; file >= 0 && os_file_in_use(file); waits++) {
        struct watch_gpu gpus[WATCH_MAX_PROCESS_GPUS];
        bool is_done =
            read_own_gpus(file, name + 1, gpus) && tighten_from(record->header, gpus, remaining);
        if (is_done || !may_wait || has_waited_in_vain) {
            break;
        }
        has_waited_in_vain = waits == MOST_WAITS;
        usleep(WAIT_STEP_MICROSECONDS);
    }
    if (file >= 0) {
        close(file);
    }
}

void cuda_offer_limit(void)
{
    process_set_device_limit(tighten);
}
