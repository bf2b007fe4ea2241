/* An event's columns become attributes named memtally.COLUMN, and its tags memtally.tag.KEY. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fleet/otlp.h"
#include "otlp.pb-c.h"
#include "support/memory.h"

enum { SEVERITY_INFO = 9, SEVERITY_WARN = 13, SEVERITY_ERROR = 17 };
/* Tags take 1,024 bytes at most. */
enum { MOST_ATTRIBUTES = COLUMN_COUNT + 600 };

struct attributes {
    size_t count;
    Otlp__Attribute *list[MOST_ATTRIBUTES];
    Otlp__Attribute pairs[MOST_ATTRIBUTES];
    Otlp__Value values[MOST_ATTRIBUTES];
    /* Text that was made for them. */
    char *made[2 * MOST_ATTRIBUTES];
    size_t made_count;
};

static Otlp__Value text_value(const char *text)
{
    Otlp__Value value = OTLP__VALUE__INIT;
    value.value_case = OTLP__VALUE__VALUE_TEXT;
    value.text = (char *)text;
    return value;
}

static void add(struct attributes *attributes, const char *key, Otlp__Value value)
{
    size_t at = attributes->count++;
    attributes->values[at] = value;
    attributes->pairs[at] = (Otlp__Attribute)OTLP__ATTRIBUTE__INIT;
    attributes->pairs[at].key = (char *)key;
    attributes->pairs[at].value = &attributes->values[at];
    attributes->list[at] = &attributes->pairs[at];
}

static const char *keep(struct attributes *attributes, char *made)
{
    return attributes->made[attributes->made_count++] = made;
}

static void clear(struct attributes *attributes)
{
    while (attributes->made_count) {
        free(attributes->made[--attributes->made_count]);
    }
    attributes->count = 0;
}

static void add_tags(struct attributes *attributes, const char *tags)
{
    while (*tags && attributes->count < MOST_ATTRIBUTES) {
        size_t key_length = strcspn(tags, "=,");
        const char *value = tags + key_length + (tags[key_length] == '=');
        size_t length = strcspn(value, ",");
        add(attributes, keep(attributes, must_format("memtally.tag.%.*s", (int)key_length, tags)),
            text_value(keep(attributes, must(strndup(value, length)))));
        tags = value + length + (value[length] == ',');
    }
}

static void add_column(struct attributes *attributes, const struct event *event, size_t index)
{
#define ATTRIBUTE_NAME(type, name) "memtally." #name,
    static const char *const KEYS[] = {EVENT_COLUMNS(ATTRIBUTE_NAME)};
    const struct column *column = &event_columns[index];
    int64_t number = column->type == COLUMN_TEXT ? 0 : event_number(event, column);
    Otlp__Value value = OTLP__VALUE__INIT;
    if (column->type == COLUMN_TEXT && *event_text(event, column) && index != COLUMN_OF_tags) {
        value = text_value(event_text(event, column));
    } else if (column->type == COLUMN_ID && number) {
        value = text_value(keep(attributes, must_format("%016" PRIx64, (uint64_t)number)));
    } else if (column->type == COLUMN_FLAG) {
        value.value_case = OTLP__VALUE__VALUE_FLAG;
        value.flag = number != 0;
    } else if (column->type == COLUMN_NUMBER || index == COLUMN_OF_authority ||
               (column->type == COLUMN_FIGURE && number >= 0)) {
        value.value_case = OTLP__VALUE__VALUE_NUMBER;
        value.number = number;
    } else {
        return;
    }
    add(attributes, KEYS[index], value);
}

static ProtobufCBinaryData pack_record(struct attributes *attributes, const struct event *event)
{
    char *id = must_format("%016" PRIx64 "%016" PRIx64, (uint64_t)event->process_id,
                           (uint64_t)event->event_id);
    add(attributes, "log.record.uid", text_value(keep(attributes, id)));
    for (size_t at = 0; at < COLUMN_COUNT; at++) {
        add_column(attributes, event, at);
    }
    add_tags(attributes, event->tags);
    const char *outcome = event->oom ? ": out of memory" : event->failed ? ": failed" : "";
    Otlp__Value body =
        text_value(keep(attributes, must_format("%s%s%s%s", event->kind, *event->name ? " " : "",
                                                event->name, outcome)));
    Otlp__Record record = OTLP__RECORD__INIT;
    record.time_unix_nano = (uint64_t)event->time_us * 1000;
    record.observed_time_unix_nano = (uint64_t)time(NULL) * 1000000000;
    record.severity_number = event->failed ? SEVERITY_ERROR
                             : event->lane == LANE_PRESSURE || event->lane == LANE_LOSS
                                 ? SEVERITY_WARN
                                 : SEVERITY_INFO;
    record.event_name = (char *)keep(attributes, must_format("memtally.%s", event->kind));
    record.body = &body;
    record.attributes = attributes->list;
    record.n_attributes = attributes->count;
    uint8_t *packed = must(malloc(otlp__record__get_packed_size(&record)));
    size_t size = otlp__record__pack(&record, packed);
    clear(attributes);
    return (ProtobufCBinaryData){size, packed};
}

void otlp_encode(const struct batch *batch, const char *service, struct bytes *request)
{
    struct attributes *attributes = must_allocate(1, sizeof *attributes);
    Otlp__Scope scope = OTLP__SCOPE__INIT;
    scope.name = "memtally";
    scope.version = MEMTALLY_VERSION;
    Otlp__ScopeLogs logs = OTLP__SCOPE_LOGS__INIT;
    logs.scope = &scope;
    logs.records = must_allocate(batch->count, sizeof *logs.records);
    for (; logs.n_records < batch->count; logs.n_records++) {
        logs.records[logs.n_records] = pack_record(attributes, &batch->events[logs.n_records]);
    }
    add(attributes, "service.name", text_value(service));
    Otlp__Resource resource = OTLP__RESOURCE__INIT;
    resource.attributes = attributes->list;
    resource.n_attributes = attributes->count;
    Otlp__ResourceLogs resource_logs = OTLP__RESOURCE_LOGS__INIT;
    resource_logs.resource = &resource;
    resource_logs.scope_logs = &logs;
    Otlp__Request message = OTLP__REQUEST__INIT;
    message.resource_logs = &resource_logs;

    request->size = 0;
    char *room = bytes_reserve(request, otlp__request__get_packed_size(&message));
    request->size = otlp__request__pack(&message, (uint8_t *)room);
    for (size_t at = 0; at < logs.n_records; at++) {
        free(logs.records[at].data);
    }
    free(logs.records);
    free(attributes);
}
