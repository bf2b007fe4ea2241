/* Spans, models and events. */
#include <stdlib.h>

#include "exports.h"

/* NULL on failure, which the calls below refuse in their turn. */
EXPORT("openModel") memtally_model *open_model(const char *name)
{
    memtally_model *model = NULL;
    memtally_model_open(name, &model);
    return model;
}

/* A failure if `type` is not NULL. Passes the peak and then the net bytes to the host. */
EXPORT("endSpan") int end_span(int64_t span, const char *type, const char *message)
{
    struct memtally_span_result result = {.struct_size = sizeof result};
    int error =
        type ? memtally_span_fail(span, type, message, &result) : memtally_span_end(span, &result);
    host_figure((double)result.peak_bytes);
    host_figure((double)result.net_bytes);
    return error;
}

/* A line of JSON to be freed, or NULL. */
EXPORT("nextEvent") char *next_event(void)
{
    struct memtally_event event;
    char *json = memtally_next_event(&event) == 1 ? malloc(MEMTALLY_EVENT_JSON_BYTES) : NULL;
    if (json) {
        memtally_event_json(&event, json, MEMTALLY_EVENT_JSON_BYTES);
    }
    return json;
}
