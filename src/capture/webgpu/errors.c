/*
 * Learns whether a creation failed. wgpu-native returns a handle either way, and sends the error,
 * during the call, to the innermost error scope that matches or else to a callback.
 *
 * The callback is ours, and passes the error on. Where the program has a scope open, ours goes on
 * top of it, and the error is kept until the program pops its own. With neither, wgpu-native would
 * abort: our scope catches the error, and once it is recorded the call is made again.
 */
#include <stdlib.h>
#include <string.h>

#include "capture/webgpu/devices.h"

static void (*real_push)(void *device, uint32_t filter);
static struct webgpu_future (*real_pop)(void *device, struct webgpu_callback_info info);

struct attempt {
    struct device *device;
    const void *descriptor;
    void (*report)(unsigned ledger, const void *descriptor);
    bool failed;
    /* What our scope has just caught. */
    uint32_t error;
    char *message;
};

static _Thread_local struct attempt *current;

static bool mentions(struct webgpu_text message, const char *phrase)
{
    size_t length = message.length == SIZE_MAX ? strlen(message.data) : message.length;
    return length && memmem(message.data, length, phrase, strlen(phrase));
}

/* wgpu-native passes a real lack of memory off as a validation error, so the text has to tell. */
static void note_failure(struct attempt *attempt, uint32_t error, struct webgpu_text message)
{
    bool lacks_memory = error == WEBGPU_OUT_OF_MEMORY || mentions(message, "Not enough memory") ||
                        mentions(message, "maximum buffer size");
    if (!attempt->failed && lacks_memory) {
        attempt->report((unsigned)attempt->device->ledger, attempt->descriptor);
    }
    attempt->failed = true;
}

void errors_uncaptured(void *const *handle, uint32_t error, struct webgpu_text message,
                       void *context, void *unused)
{
    (void)unused;
    const struct device *device = context;
    struct attempt *attempt = current;
    if (attempt && attempt->device == device) {
        note_failure(attempt, error, message);
    }
    /* The program's callback may not return. */
    current = NULL;
    ((webgpu_event_callback *)device->uncaptured.function)(
        handle, error, message, device->uncaptured.first, device->uncaptured.second);
}

static void on_our_pop(uint32_t status, uint32_t error, struct webgpu_text message, void *first,
                       void *second)
{
    (void)first;
    (void)second;
    if (current && status == WEBGPU_STATUS_SUCCESS && error != WEBGPU_NO_ERROR) {
        current->error = error;
        current->message = strndup(message.data ? message.data : "", message.length);
        note_failure(current, error, message);
    }
}

static struct scope *scope_for(const struct device *device, uint32_t filter)
{
    struct scope *scope = device->scopes;
    while (scope && scope->filter != filter) {
        scope = scope->outer;
    }
    return scope;
}

static bool needs_our_scope(const struct device *device, uint32_t filter)
{
    return !device->uncaptured.function || scope_for(device, filter);
}

/* Returns whether it caught an error that no scope of the program's is there to take. */
static bool pop_our_scope(struct attempt *attempt, void *handle, uint32_t filter)
{
    current = attempt;
    attempt->error = 0;
    attempt->message = NULL;
    real_pop(handle, (struct webgpu_callback_info){.mode = WEBGPU_CALLBACK_SPONTANEOUS,
                                                   .callback = {(void *)on_our_pop}});
    struct scope *scope = scope_for(attempt->device, filter);
    if (scope && !scope->error) {
        scope->error = attempt->error;
        scope->message = attempt->message;
    } else {
        free(attempt->message);
    }
    return attempt->error && !scope;
}

struct webgpu_creation errors_create(void *handle, const void *descriptor, webgpu_create *create,
                                     void (*release)(void *handle),
                                     void (*report)(unsigned ledger, const void *descriptor))
{
    static const uint32_t filters[] = {WEBGPU_FILTER_VALIDATION, WEBGPU_FILTER_OUT_OF_MEMORY};
    struct device *device = handle && descriptor ? devices_find_or_adopt(handle) : NULL;
    if (!device || device->ledger < 0 || device->ended) {
        return (struct webgpu_creation){create(handle, descriptor), -1};
    }
    struct attempt attempt = {device, descriptor, report};
    bool pushed[CAPTURE_COUNT(filters)];
    bool has_scopes = false;
    pthread_mutex_lock(&device->scopes_lock);
    for (size_t at = 0; at < CAPTURE_COUNT(filters); at++) {
        if ((pushed[at] = needs_our_scope(device, filters[at]))) {
            real_push(handle, filters[at]);
            has_scopes = true;
        }
    }
    if (!has_scopes) {
        pthread_mutex_unlock(&device->scopes_lock);
    }
    current = &attempt;
    void *made = create(handle, descriptor);
    bool is_undelivered = false;
    for (size_t at = CAPTURE_COUNT(filters); at--;) {
        is_undelivered |= pushed[at] && pop_our_scope(&attempt, handle, filters[at]);
    }
    current = NULL;
    if (has_scopes) {
        pthread_mutex_unlock(&device->scopes_lock);
    }
    if (is_undelivered) {
        release(made);
        made = create(handle, descriptor);
        /* With no callback, a call that returns has worked. */
        attempt.failed = device->adopted;
    }
    return (struct webgpu_creation){made, attempt.failed || device->ended ? -1 : device->ledger};
}

static void push(void *handle, uint32_t filter)
{
    struct device *device = devices_find_or_adopt(handle);
    struct scope *scope = device ? calloc(1, sizeof *scope) : NULL;
    if (!scope) {
        real_push(handle, filter);
        return;
    }
    pthread_mutex_lock(&device->scopes_lock);
    *scope = (struct scope){.outer = device->scopes, .filter = filter};
    device->scopes = scope;
    real_push(handle, filter);
    pthread_mutex_unlock(&device->scopes_lock);
}

/* The standard lets a scope give any one of its errors. */
static void on_pop_with_kept_error(uint32_t status, uint32_t error, struct webgpu_text message,
                                   void *kept, void *unused)
{
    (void)error;
    (void)message;
    (void)unused;
    struct scope *scope = kept;
    const struct webgpu_callback *callback = &scope->given;
    const char *text = scope->message ? scope->message : "";
    ((webgpu_pop_callback *)callback->function)(status, scope->error,
                                                (struct webgpu_text){text, strlen(text)},
                                                callback->first, callback->second);
    free(scope->message);
    free(scope);
}

static struct webgpu_future pop(void *handle, struct webgpu_callback_info info)
{
    struct device *device = devices_find_or_adopt(handle);
    if (!device) {
        return real_pop(handle, info);
    }
    pthread_mutex_lock(&device->scopes_lock);
    struct scope *scope = device->scopes;
    device->scopes = scope ? scope->outer : NULL;
    if (scope && scope->error && info.callback.function) {
        scope->given = info.callback;
        info.callback = (struct webgpu_callback){(void *)on_pop_with_kept_error, scope, NULL};
    } else if (scope) {
        free(scope->message);
        free(scope);
    }
    struct webgpu_future future = real_pop(handle, info);
    pthread_mutex_unlock(&device->scopes_lock);
    return future;
}

static const struct hook hooks[] = {
    HOOK("wgpuDevicePushErrorScope", push, real_push),
    HOOK("wgpuDevicePopErrorScope", pop, real_pop),
};

const struct webgpu_hooks webgpu_error_hooks = {hooks, CAPTURE_COUNT(hooks)};
