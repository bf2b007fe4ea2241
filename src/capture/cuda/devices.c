/* Each device's ledgers, and what the driver says of it. */
#include <stdio.h>
#include <string.h>

#include "capture/cuda/cuda.h"

_Thread_local struct cuda_thread cuda_thread;

/* One more than each ledger's number, or 0. */
static _Atomic int ledgers[CUDA_HOST + 1][FORMAT_KIND_DRIVER + 1];

int cuda_current_device(void)
{
    int device;
    bool is_known = CUDA_ASK(current_device, &device);
    return is_known && device < CUDA_MAX_DEVICES ? device : CUDA_NO_DEVICE;
}

/* A device's number depends on the process's environment, and its UUID does not. */
static void store_uuid(int device, int ledger)
{
    unsigned char uuid[CUDA_UUID_BYTES];
    bool is_known = CUDA_ASK(uuid, uuid, device);
    struct record *record = is_known ? capture_lock() : NULL;
    if (record) {
        memcpy(record->header->ledgers[ledger].uuid, uuid, sizeof uuid);
        capture_unlock(record);
        cuda_offer_limit();
    }
}

int cuda_ledger(int device, enum format_kind kind)
{
    bool is_valid = device >= 0 && device <= CUDA_HOST;
    return is_valid ? atomic_load_explicit(&ledgers[device][kind], memory_order_acquire) - 1 : -1;
}

RECORD_RARE static int add_ledger(int device, enum format_kind kind)
{
    if (capture_thread.busy) {
        return -1;
    }
    if (device < 0 || device > CUDA_HOST) {
        process_note_gap("Some CUDA memory is not counted, since its device is not known.");
        return -1;
    }
    char name[FORMAT_DEVICE_BYTES];
    snprintf(name, sizeof name, "cuda:%d", device);
    int ledger = process_ledger(device == CUDA_HOST ? "host" : name, kind);
    if (ledger < 0) {
        return -1;
    }
    if (device != CUDA_HOST && kind == FORMAT_KIND_DRIVER) {
        store_uuid(device, ledger);
    } else if (device != CUDA_HOST) {
        cuda_open_ledger(device, FORMAT_KIND_DRIVER);
    }
    ledgers[device][kind] = ledger + 1;
    return ledger;
}

int cuda_open_ledger(int device, enum format_kind kind)
{
    int ledger = cuda_ledger(device, kind);
    return RECORD_LIKELY(ledger >= 0) ? ledger : add_ledger(device, kind);
}

void cuda_note_room(int device)
{
    struct format_pool room = {FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN, FORMAT_UNKNOWN,
                               FORMAT_UNKNOWN};
    size_t free_bytes;
    size_t total_bytes;
    if (device == cuda_current_device() && CUDA_ASK(room, &free_bytes, &total_bytes)) {
        room.in_use_bytes = total_bytes - free_bytes;
        room.limit_bytes = total_bytes;
    }
    int ledger = cuda_open_ledger(device, FORMAT_KIND_DRIVER);
    struct record *record = ledger < 0 ? NULL : capture_lock();
    if (record) {
        record_set_pool(record, (unsigned)ledger, &room);
        capture_unlock(record);
    }
}
