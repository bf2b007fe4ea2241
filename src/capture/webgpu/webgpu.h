/* What the hooks on wgpu-native share. */
#ifndef MEMTALLY_CAPTURE_WEBGPU_H
#define MEMTALLY_CAPTURE_WEBGPU_H

#include "capture/capture.h"
#include "capture/webgpu/abi.h"

struct webgpu_hooks {
    const struct hook *hooks;
    size_t count;
};

extern const struct webgpu_hooks webgpu_device_hooks;
extern const struct webgpu_hooks webgpu_error_hooks;
extern const struct webgpu_hooks webgpu_resource_hooks;
extern const struct webgpu_hooks webgpu_reference_hooks;

/* ---- install.c ---- */

/* Before version 29, formats have other numbers. */
extern bool webgpu_has_stable_formats;
/* Before version 27, wgpuDeviceDestroy does nothing. */
bool webgpu_destroys_devices(void);

/* ---- handles.c: thread-safe, and NULL or unknown handles are ignored ---- */

/* Starts with one reference. The row is ended once neither the program nor a user holds it. */
void handles_add_resource(void *handle, unsigned ledger, uint64_t address);
/* Records that `user`, a view, bind group, bundle or bundle encoder, keeps `used` alive. */
void handles_add_use(void *user, void *used);
/* For a handle that uses nothing yet, but whose references must be counted from now. */
void handles_add_user(void *user);
void handles_add_reference(void *handle);
void handles_release(void *handle);
/* Ends the row at once, whoever holds it. */
void handles_destroy(void *handle);

/* ---- errors.c ---- */

typedef void *webgpu_create(void *device, const void *descriptor);

struct webgpu_creation {
    void *handle;
    /* Negative if there is nothing to count: it failed, or its device has ended. */
    int ledger;
};

/*
 * Calls `create`, and learns whether it worked without taking any error from the program. If it
 * failed for lack of memory, `report` is called first, since the program may abort on the error.
 */
struct webgpu_creation errors_create(void *device, const void *descriptor, webgpu_create *create,
                                     void (*release)(void *handle),
                                     void (*report)(unsigned ledger, const void *descriptor));

/* ---- references.c ---- */

extern void (*real_wgpuBufferRelease)(void *buffer);
extern void (*real_wgpuTextureRelease)(void *texture);

#endif
