/* An event as a line of JSON. The library may use libc alone. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "observer/snapshot.h"
#include "text/text.h"

enum { EVENT_SCHEMA = 1 };

#define NAME_IN(names, value) ((value) < sizeof(names) / sizeof *(names) ? (names)[value] : NULL)

const char *observer_kind_name(unsigned kind)
{
    static const char *const NAMES[] = {NULL,     "compile", "execute", "phase",
                                        "unload", "end",     "loss"};
    return NAME_IN(NAMES, kind);
}

const char *observer_reason_name(unsigned reason)
{
    static const char *const NAMES[] = {NULL,      "sampled", "pressure", "final_count",
                                        "failure", "ending",  "overflow"};
    return NAME_IN(NAMES, reason);
}

/* `length` goes on counting when the buffer is full. */
struct line {
    char *buffer;
    size_t size;
    size_t length;
};

__attribute__((format(printf, 2, 3))) static void put(struct line *line, const char *format, ...)
{
    bool has_room = line->length < line->size;
    va_list arguments;
    va_start(arguments, format);
    line->length += (size_t)vsnprintf(has_room ? line->buffer + line->length : NULL,
                                      has_room ? line->size - line->length : 0, format, arguments);
    va_end(arguments);
}

static void put_string(struct line *line, const char *text, size_t length)
{
    put(line, "\"");
    size_t plain = 0;
    for (size_t at = 0; at < length;) {
        uint32_t code;
        unsigned char character[5] = {0};
        memcpy(character, text + at, length - at < 4 ? length - at : 4);
        unsigned bytes = text_decode(character, &code);
        /* Some readers split lines at U+0085, U+2028 and U+2029 too. */
        if (!bytes || code < 0x20 || code == '"' || code == '\\' || (code >= 0x7F && code < 0xA0) ||
            code == 0x2028 || code == 0x2029) {
            put(line, "%.*s\\u%04" PRIx32, (int)(at - plain), text + plain, bytes ? code : 0xFFFD);
            plain = at + (bytes ? bytes : 1);
        }
        at += bytes ? bytes : 1;
    }
    put(line, "%.*s\"", (int)(length - plain), text + plain);
}

/* `key` is the JSON that comes before the value. */
static void put_text(struct line *line, const char *key, const char *text, size_t room)
{
    put(line, "%s%s", key, text && *text ? "" : "null");
    if (text && *text) {
        put_string(line, text, strnlen(text, room));
    }
}

static void put_figure(struct line *line, const char *key, int64_t figure)
{
    put(line, figure < 0 ? "%snull" : "%s%" PRId64, key, figure);
}

/* Ids are strings, because many readers keep only 53 bits of a number. */
static void put_id(struct line *line, const char *key, uint64_t id)
{
    put(line, id ? "%s\"%016" PRIx64 "\"" : "%snull", key, id);
}

static void put_memory(struct line *line, const char *key, const struct memtally_memory *memory)
{
    put(line, "%s", key);
    put_figure(line, "{\"remaining_bytes\":", memory->remaining_bytes);
    put_figure(line, ",\"resident_bytes\":", memory->resident_bytes);
    put_figure(line, ",\"array_bytes\":", memory->array_bytes);
    put_figure(line, ",\"block_bytes\":", memory->block_bytes);
    put(line, "}");
}

static void put_tags(struct line *line, const char *tags, size_t room)
{
    const char *separator = "";
    put(line, ",\"tags\":{");
    for (const char *end = tags + strnlen(tags, room); tags < end;) {
        const char *comma = memchr(tags, ',', (size_t)(end - tags));
        const char *tag_end = comma ? comma : end;
        const char *equals = memchr(tags, '=', (size_t)(tag_end - tags));
        if (equals) {
            put(line, "%s", separator);
            put_string(line, tags, (size_t)(equals - tags));
            put(line, ":");
            put_string(line, equals + 1, (size_t)(tag_end - equals - 1));
            separator = ",";
        }
        tags = comma ? comma + 1 : end;
    }
    put(line, "}");
}

static void put_ending(struct line *line, const struct memtally_event *event)
{
    static const char *const ENDINGS[] = {NULL, "exit", "vanished", "signal"};
    static const char *const VERDICTS[] = {"unknown", "no", "likely", "confirmed"};
    put_text(line, ",\"end\":{\"how\":", NAME_IN(ENDINGS, event->ending), 16);
    put_text(line, ",\"oom\":", NAME_IN(VERDICTS, event->oom), 16);
    put_text(line, ",\"open_kind\":", observer_kind_name(event->open_kind), 16);
    put(line, "}");
}

int memtally_event_json(const struct memtally_event *event, char *buffer, size_t size)
{
    if (!event) {
        return MEMTALLY_ERROR_ARGUMENT;
    }
    struct line *line = &(struct line){buffer, buffer ? size : 0, 0};
    put(line, "{\"schema\":%d,\"id\":\"%016" PRIx64 "%016" PRIx64 "\",\"pid\":%" PRIu32,
        EVENT_SCHEMA, event->process_id, event->event_id, event->pid);
    put_figure(line, ",\"time_us\":", event->time_ns / 1000);
    put_text(line, ",\"kind\":", observer_kind_name(event->kind), 16);
    put_text(line, ",\"name\":", event->name, sizeof event->name);
    put_text(line, ",\"reason\":", observer_reason_name(event->reason), 16);
    put_figure(line, ",\"weight\":", event->weight);
    put_figure(line, ",\"count\":", event->count);
    put(line, ",\"success\":%s,\"should_log\":%s", event->success ? "true" : "false",
        event->should_log ? "true" : "false");
    put_text(line, ",\"error_type\":", event->error_type, sizeof event->error_type);
    put_text(line, ",\"error_message\":", event->error_message, sizeof event->error_message);
    put_text(line, ",\"release\":", event->release, sizeof event->release);
    put_text(line, ",\"device_class\":", event->device_class, sizeof event->device_class);
    put_tags(line, event->tags, sizeof event->tags);
    put_id(line, ",\"span\":", (uint64_t)event->span);
    put_id(line, ",\"load_id\":", event->load_id);
    put_figure(line, ",\"load_weight\":", event->load_weight);
    put_figure(line, ",\"executions\":", event->executions);
    put_figure(line, ",\"duration_ns\":", event->duration_ns);
    put_figure(line, ",\"remaining_at_load_bytes\":", event->remaining_at_load_bytes);
    put_memory(line, ",\"before\":", &event->before);
    put_memory(line, ",\"after\":", &event->after);
    put_figure(line, ",\"peak\":{\"resident_bytes\":", event->peak_resident_bytes);
    put_figure(line, ",\"array_bytes\":", event->peak_array_bytes);
    put_figure(line, ",\"block_bytes\":", event->peak_block_bytes);
    put_figure(line, "},\"pool\":{\"in_use_bytes\":", event->pool_in_use_bytes);
    put_figure(line, ",\"reserved_bytes\":", event->pool_reserved_bytes);
    put(line, "}");
    if (event->kind == MEMTALLY_EVENT_END) {
        put_ending(line, event);
    }
    put(line, "}\n");
    return (int)line->length;
}
