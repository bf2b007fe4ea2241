#include "fleet/parse.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"

enum { SCHEMA = 1, LONGEST_TEXT = 1024 };

/* An event as the line has it. */
struct line {
    struct event event;
    int64_t schema;
    int64_t success;
    int64_t should_log;
    const char *id;
    const char *load_id;
    const char *message;
};

enum field_type { FIELD_IGNORED, FIELD_NUMBER, FIELD_TRUTH, FIELD_TEXT, FIELD_OBJECT, FIELD_TAGS };

struct field {
    const char *key;
    size_t key_length;
    enum field_type type;
    size_t offset;
    const struct field *inner;
};

#define KEY(key) #key, sizeof #key - 1
#define OWN(type, key, member) {KEY(key), FIELD_##type, offsetof(struct line, member)}
#define PLAIN(type, key) OWN(type, key, event.key)
#define INNER(type, outer, key) OWN(type, key, event.outer##_##key)
#define OBJECT(key, ...)                                                                           \
    {                                                                                              \
        KEY(key), FIELD_OBJECT, 0, (const struct field[])                                          \
        {                                                                                          \
            __VA_ARGS__, {0}                                                                       \
        }                                                                                          \
    }
#define MEMORY(key)                                                                                \
    OBJECT(key, INNER(NUMBER, key, remaining_bytes), INNER(NUMBER, key, resident_bytes),           \
           INNER(NUMBER, key, array_bytes), INNER(NUMBER, key, block_bytes))

/* In the order of writing, so that the next field is the first one tried. */
static const struct field FIELDS[] = {
    OWN(NUMBER, schema, schema),
    OWN(TEXT, id, id),
    {KEY(pid)},
    PLAIN(NUMBER, time_us),
    PLAIN(TEXT, kind),
    PLAIN(TEXT, name),
    PLAIN(TEXT, reason),
    PLAIN(NUMBER, weight),
    PLAIN(NUMBER, count),
    OWN(TRUTH, success, success),
    OWN(TRUTH, should_log, should_log),
    PLAIN(TEXT, error_type),
    OWN(TEXT, error_message, message),
    PLAIN(TEXT, release),
    PLAIN(TEXT, device_class),
    {KEY(tags), FIELD_TAGS},
    {KEY(span)},
    OWN(TEXT, load_id, load_id),
    PLAIN(NUMBER, load_weight),
    PLAIN(NUMBER, executions),
    PLAIN(NUMBER, duration_ns),
    PLAIN(NUMBER, remaining_at_load_bytes),
    MEMORY(before),
    MEMORY(after),
    OBJECT(peak, INNER(NUMBER, peak, resident_bytes), INNER(NUMBER, peak, array_bytes),
           INNER(NUMBER, peak, block_bytes)),
    OBJECT(pool, INNER(NUMBER, pool, in_use_bytes), INNER(NUMBER, pool, reserved_bytes)),
    OBJECT(end, INNER(TEXT, end, how), INNER(TEXT, end, oom), INNER(TEXT, end, open_kind)),
    {0},
};

/* Searches from `*next` round to it. A field that a later release has added gives NULL. */
static const struct field *find_field(const struct field *fields, const struct field **next,
                                      const struct member *member)
{
    const struct field *field = *next;
    do {
        if (field->key && field->key_length == member->key_length &&
            memcmp(field->key, member->key, member->key_length) == 0) {
            *next = field + 1;
            return field;
        }
        field = field->key ? field + 1 : fields;
    } while (field != *next);
    return NULL;
}

static bool set_field(struct line *line, const struct field *field, const struct member *member,
                      struct fleet_error *error)
{
    void *place = (char *)line + field->offset;
    switch (member->type == JSON_NULL ? FIELD_IGNORED : field->type) {
    case FIELD_NUMBER:
        *(int64_t *)place = member->integer;
        return (member->type == JSON_INTEGER && member->integer >= 0) ||
               fleet_fail(error, "\"%s\" must be a whole number that is not negative%s", field->key,
                          member->type == JSON_STRING ? ", without quotes" : "");
    case FIELD_TRUTH:
        *(int64_t *)place = member->type == JSON_TRUE;
        return member->type == JSON_TRUE || member->type == JSON_FALSE ||
               fleet_fail(error, "\"%s\" must be true or false", field->key);
    case FIELD_TEXT:
        *(const char **)place = member->string;
        return (member->type == JSON_STRING &&
                (place == &line->message || strlen(member->string) <= LONGEST_TEXT)) ||
               fleet_fail(error, "\"%s\" must be a string of at most %d bytes", field->key,
                          LONGEST_TEXT);
    case FIELD_OBJECT:
    case FIELD_TAGS:
        return member->type == JSON_OBJECT ||
               fleet_fail(error, "\"%s\" must be an object", field->key);
    default:
        return true;
    }
}

static bool add_tag(struct bytes *tags, const struct member *tag, struct fleet_error *error)
{
    if (tag->type == JSON_NULL) {
        return true;
    }
    if (tag->type != JSON_STRING || strpbrk(tag->key, ",=") || strchr(tag->string, ',')) {
        return fleet_fail(error, "the tag \"%.60s\" must be a string with no comma", tag->key);
    }
    bytes_add(tags, ",", tags->size != 0);
    bytes_add(tags, tag->key, tag->key_length);
    bytes_add(tags, "=", 1);
    bytes_add(tags, tag->string, strlen(tag->string));
    return tags->size <= LONGEST_TEXT ||
           fleet_fail(error, "the tags take more than %d bytes", LONGEST_TEXT);
}

static bool set_fields(struct parser *parser, struct line *line, struct fleet_error *error)
{
    const struct field *outer = NULL;
    const struct field *next_outer = FIELDS;
    const struct field *next_inner = NULL;
    for (size_t at = 0; at < parser->members.count; at++) {
        const struct member *member = &parser->members.list[at];
        const struct field *field = NULL;
        if (!member->is_inner) {
            field = outer = find_field(FIELDS, &next_outer, member);
            next_inner = outer ? outer->inner : NULL;
        } else if (next_inner) {
            field = find_field(outer->inner, &next_inner, member);
        } else if (outer && outer->type == FIELD_TAGS && !add_tag(&parser->tags, member, error)) {
            return false;
        }
        if (field && !set_field(line, field, member, error)) {
            return false;
        }
    }
    return true;
}

/* Reads exactly `count` words of 16 hexadecimal digits. */
static bool parse_id(const char *text, int64_t *words, size_t count)
{
    if (strlen(text) != 16 * count || text[strspn(text, "0123456789abcdefABCDEF")]) {
        return false;
    }
    for (size_t at = 0; at < 16 * count; at++) {
        uint64_t digit = (uint64_t)(text[at] & 15) + (text[at] > '9' ? 9 : 0);
        words[at / 16] = (int64_t)((uint64_t)words[at / 16] << 4 | digit);
    }
    return true;
}

/* `choices` is a list such as "one, two, three". */
static bool check_choice(const char *key, const char *text, const char *choices,
                         struct fleet_error *error)
{
    size_t length = strlen(text);
    for (const char *at = choices; *at; at += strcspn(at, ","), at += strspn(at, ", ")) {
        if (strcspn(at, ",") == length && memcmp(at, text, length) == 0) {
            return true;
        }
    }
    return fleet_fail(error, "\"%s\" must be one of %s", key, choices);
}

static bool check_words(const struct event *event, struct fleet_error *error)
{
    return check_choice("kind", event->kind, "execute, compile, unload, end, phase, loss", error) &&
           check_choice("reason", event->reason,
                        "sampled, pressure, final_count, failure, ending, overflow", error) &&
           (!*event->end_oom ||
            check_choice("oom", event->end_oom, "no, unknown, likely, confirmed", error)) &&
           (!*event->end_open_kind ||
            check_choice("open_kind", event->end_open_kind, "execute, compile, phase", error));
}

static bool finish(struct line *line, struct fleet_error *error)
{
    struct event *event = &line->event;
    const char *missing = !line->id            ? "id"
                          : event->time_us < 0 ? "time_us"
                          : event->weight < 0  ? "weight"
                          : line->success < 0  ? "success"
                                               : NULL;
    int64_t id[2] = {0};
    if (missing) {
        return fleet_fail(error, "\"%s\" is missing", missing);
    }
    if (!parse_id(line->id, id, 2)) {
        return fleet_fail(error, "\"id\" must be 32 hexadecimal digits");
    }
    if (line->load_id && !parse_id(line->load_id, &event->load_id, 1)) {
        return fleet_fail(error, "\"load_id\" must be 16 hexadecimal digits");
    }
    event->process_id = id[0];
    event->event_id = id[1];
    event->failed = !line->success;
    if (strcmp(event->kind, "loss") == 0) {
        event->lost_events = event->count;
    }
    event_judge_failure(event, line->message);
    return !line->should_log || check_words(event, error);
}

size_t parse_event(struct parser *parser, const char *text, size_t length,
                   struct fleet_error *error)
{
    size_t taken = members_read(&parser->members, text, length, error);
    if (!taken) {
        return 0;
    }
    struct line line = {*event_blank_row(), .success = -1, .should_log = true, .message = ""};
    line.event.time_us = line.event.weight = -1;
    line.event.count = 1;
    parser->tags.size = 0;
    bool is_set = set_fields(parser, &line, error);
    if (line.schema > SCHEMA) {
        return fleet_fail(error, "schema %" PRId64 " needs a newer memtally", line.schema);
    }
    if (is_set && line.schema != SCHEMA) {
        return fleet_fail(error, "not a memtally event: it has no \"schema\": %d", SCHEMA);
    }
    if (!is_set || !finish(&line, error)) {
        return 0;
    }
    parser->event = line.event;
    parser->event.tags = parser->tags.size ? parser->tags.data : "";
    parser->is_logged = line.should_log;
    return taken;
}

void parser_clear(struct parser *parser)
{
    members_clear(&parser->members);
    free(parser->tags.data);
}
