/* A device, as devices.c and errors.c share it. */
#ifndef MEMTALLY_CAPTURE_WEBGPU_DEVICES_H
#define MEMTALLY_CAPTURE_WEBGPU_DEVICES_H

#include <pthread.h>

#include "capture/webgpu/webgpu.h"

/* One of the program's open error scopes, with an error that we caught in its place. */
struct scope {
    struct scope *outer;
    uint32_t filter;
    uint32_t error;
    char *message;
    /* The callback that the program pops it with. */
    struct webgpu_callback given;
};

/* Never freed, since wgpu-native may call its callbacks after the last release. */
struct device {
    /* NULL after the last release. */
    void *_Atomic handle;
    _Atomic size_t references;
    _Atomic bool ended;
    int ledger;
    /* It was made before the hooks were on, so its callbacks are not known. */
    bool adopted;
    struct webgpu_callback uncaptured;
    struct webgpu_callback lost;
    struct webgpu_callback requested;
    /* Guards the scopes, and keeps other threads from pushing one on top of ours. */
    pthread_mutex_t scopes_lock;
    struct scope *scopes;
    struct device *older;
};

/* NULL if there is no memory. */
struct device *devices_find_or_adopt(void *handle);

/* Stands in for the program's callback for uncaptured errors. Its first argument is the device. */
webgpu_event_callback errors_uncaptured;

#endif
