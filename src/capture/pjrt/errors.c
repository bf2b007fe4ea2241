/* Errors, and among them running out of memory, which a call or a later event may report. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/pjrt/pjrt.h"
#include "capture/site.h"

enum { MESSAGE_BYTES = 400 };

/* By PJRT_Error_Code. */
// clang-format off
static const char *const CODE_NAMES[] = {
    "UNKNOWN", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
    "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED",
    "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"};
// clang-format on

static void copy_message(const struct plugin *plugin, void *error, char *message)
{
    struct pjrt_question text = pjrt_ask(plugin, pjrt_Error_Message, error);
    snprintf(message, MESSAGE_BYTES, "%.*s", (int)text.count,
             text.pointer ? (const char *)text.pointer : "");
}

/* XLA says "allocating N bytes" or "to allocate N bytes". */
static uint64_t bytes_named_in(const char *message)
{
    const char *verb = strstr(message, "allocat");
    const char *space = verb ? strchr(verb, ' ') : NULL;
    char *unit = NULL;
    uint64_t bytes = space ? strtoull(space, &unit, 10) : 0;
    return bytes && strncmp(unit, " bytes", strlen(" bytes")) == 0 ? bytes : FORMAT_UNKNOWN;
}

void pjrt_notice_error(struct plugin *plugin, void *error, void *device,
                       const struct xla_shape *shape)
{
    if (pjrt_ask(plugin, pjrt_Error_GetCode, error).number != pjrt_resource_exhausted) {
        return;
    }
    char message[MESSAGE_BYTES];
    copy_message(plugin, error, message);
    int ledger = pjrt_ledger_of(plugin, device);
    ledger = ledger < 0 ? plugin->latest_ledger : ledger;
    struct record_buffer request = {.bytes = bytes_named_in(message), .ledger = (uint8_t)ledger};
    if (request.bytes == FORMAT_UNKNOWN && shape && shape->element->dtype) {
        request.bytes = xla_shape_bytes(shape);
    }
    pjrt_refresh_statistics(plugin, device);
    struct record *record = site_lock_for_array(&request);
    if (record) {
        request.shape = shape ? xla_store_shape(record, shape) : 0;
        record_mark_failure(record, &request);
        capture_unlock(record);
    }
}

void pjrt_end_span(const struct plugin *plugin, int64_t span, void *error)
{
    if (span > 0 && !error) {
        memtally_span_end(span, NULL);
    } else if (span > 0) {
        char message[MESSAGE_BYTES];
        copy_message(plugin, error, message);
        size_t code = (size_t)pjrt_ask(plugin, pjrt_Error_GetCode, error).number;
        memtally_span_fail(span, CODE_NAMES[code < CAPTURE_COUNT(CODE_NAMES) ? code : 0], message,
                           NULL);
    }
}

static void *noticed(struct plugin *plugin, void *error)
{
    pjrt_notice_error(plugin, error, NULL, NULL);
    return error;
}

void *pjrt_hook_get_event_error(struct plugin *plugin, struct pjrt_question *arguments)
{
    return noticed(plugin, plugin->real[pjrt_Event_Error](arguments));
}

void *pjrt_hook_await_event(struct plugin *plugin, struct pjrt_question *arguments)
{
    return noticed(plugin, plugin->real[pjrt_Event_Await](arguments));
}

struct listener {
    struct plugin *plugin;
    void (*callback)(void *error, void *context);
    void *context;
};

static void tell_listener(void *error, void *context)
{
    struct listener listener = *(struct listener *)context;
    free(context);
    listener.callback(noticed(listener.plugin, error), listener.context);
}

void *pjrt_hook_call_when_ready(struct plugin *plugin, struct pjrt_on_ready *arguments)
{
    struct listener *listener = PJRT_REACHES(arguments, context) ? malloc(sizeof *listener) : NULL;
    if (!listener) {
        return plugin->real[pjrt_Event_OnReady](arguments);
    }
    struct listener original = *listener =
        (struct listener){plugin, arguments->callback, arguments->context};
    arguments->callback = tell_listener;
    arguments->context = listener;
    void *error = plugin->real[pjrt_Event_OnReady](arguments);
    arguments->callback = original.callback;
    arguments->context = original.context;
    if (error) {
        free(listener);
    }
    return error;
}
