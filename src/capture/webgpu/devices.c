/* Hooks on the life of a device. */
#include "capture/webgpu/devices.h"

#include <stdio.h>
#include <stdlib.h>

/* Names are reused after this many devices, since ledgers are limited. */
enum { DEVICE_NAMES = 64 };

static struct device *_Atomic newest;

static struct webgpu_future (*real_request)(void *adapter, const struct webgpu_device_descriptor *,
                                            struct webgpu_callback_info);
static void (*real_add_reference)(void *handle);
static void (*real_release)(void *handle);
static void (*real_destroy)(void *handle);

static struct device *find(void *handle)
{
    struct device *device = newest;
    while (device && device->handle != handle) {
        device = device->older;
    }
    return device;
}

static struct device *make_device(void)
{
    struct device *device = calloc(1, sizeof *device);
    if (device) {
        device->ledger = -1;
        device->scopes_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    }
    return device;
}

static bool is_ledger_taken(int ledger)
{
    const struct device *device = newest;
    while (device && !(device->handle && device->ledger == ledger)) {
        device = device->older;
    }
    return device;
}

static void publish(struct device *device, void *handle)
{
    static _Atomic unsigned count;
    unsigned tries = 0;
    do {
        char name[FORMAT_DEVICE_BYTES];
        snprintf(name, sizeof name, "webgpu:%u", count++ % DEVICE_NAMES);
        device->ledger = process_ledger(name, FORMAT_KIND_ARRAY);
    } while (is_ledger_taken(device->ledger) && ++tries < DEVICE_NAMES);
    device->handle = handle;
    device->references = 1;
    device->older = newest;
    while (!atomic_compare_exchange_weak(&newest, &device->older, device)) {
    }
}

struct device *devices_find_or_adopt(void *handle)
{
    struct device *device = find(handle);
    if (!device && (device = make_device())) {
        process_note_gap("A WebGPU device was made before memtally started, so its earlier "
                         "buffers are missing.");
        device->adopted = true;
        publish(device, handle);
    }
    return device;
}

struct ending {
    struct record *record;
    int ledger;
};

static void end_if_on_device(struct format_slot *slot, void *context)
{
    const struct ending *ending = context;
    if (slot->ledger == ending->ledger) {
        record_untrack(ending->record, slot->ledger, slot->address);
    }
}

static void end_device(struct device *device)
{
    struct record *record = atomic_exchange(&device->ended, true) ? NULL : capture_lock_if_open();
    if (record) {
        record_each_slot(record, false, end_if_on_device, &(struct ending){record, device->ledger});
        capture_unlock(record);
    }
}

static void on_lost(void *const *handle, uint32_t reason, struct webgpu_text message, void *context,
                    void *unused)
{
    (void)unused;
    struct device *device = context;
    end_device(device);
    ((webgpu_event_callback *)device->lost.function)(handle, reason, message, device->lost.first,
                                                     device->lost.second);
}

static void on_requested(uint32_t status, void *handle, struct webgpu_text message, void *context,
                         void *unused)
{
    (void)unused;
    struct device *device = context;
    struct webgpu_callback requested = device->requested;
    if (handle) {
        publish(device, handle);
    }
    ((webgpu_device_callback *)requested.function)(status, handle, message, requested.first,
                                                   requested.second);
}

/* A callback that is absent stays so, since wgpu-native then has a default. */
static void interpose(struct webgpu_callback *given, struct webgpu_callback *kept, void *ours,
                      struct device *device)
{
    *kept = *given;
    if (given->function) {
        *given = (struct webgpu_callback){ours, device, NULL};
    }
}

static struct webgpu_future request(void *adapter, const struct webgpu_device_descriptor *given,
                                    struct webgpu_callback_info info)
{
    struct device *device = info.callback.function ? make_device() : NULL;
    if (!device) {
        return real_request(adapter, given, info);
    }
    struct webgpu_device_descriptor descriptor;
    if (given) {
        descriptor = *given;
        interpose(&descriptor.uncaptured, &device->uncaptured, (void *)errors_uncaptured, device);
        interpose(&descriptor.lost.callback, &device->lost, (void *)on_lost, device);
    }
    device->requested = info.callback;
    info.callback = (struct webgpu_callback){(void *)on_requested, device, NULL};
    return real_request(adapter, given ? &descriptor : NULL, info);
}

static void add_reference(void *handle)
{
    struct device *device = find(handle);
    if (device) {
        device->references++;
    }
    real_add_reference(handle);
}

/* Its buffers keep the device itself alive, so they stay counted. */
static void release(void *handle)
{
    struct device *device = handle ? find(handle) : NULL;
    if (device && !--device->references) {
        device->handle = NULL;
    }
    real_release(handle);
}

static void destroy(void *handle)
{
    struct device *device = find(handle);
    if (device && webgpu_destroys_devices()) {
        end_device(device);
    }
    real_destroy(handle);
}

static const struct hook hooks[] = {
    HOOK("wgpuAdapterRequestDevice", request, real_request),
    HOOK("wgpuDeviceAddRef", add_reference, real_add_reference),
    HOOK("wgpuDeviceRelease", release, real_release),
    HOOK("wgpuDeviceDestroy", destroy, real_destroy),
};

const struct webgpu_hooks webgpu_device_hooks = {hooks, CAPTURE_COUNT(hooks)};
