/*
 * Jansson reads some 30,000 events a second, since it builds a tree of each. So a scanner takes
 * the lines that hold only plain strings, whole numbers and literals, and Jansson takes the rest.
 */
#include "fleet/members.h"

#include <math.h>
#include <string.h>

static char *skip_space(char *at)
{
    while (*at == ' ' || *at == '\t') {
        at++;
    }
    return at;
}

/* Each scan returns where the value ends, or NULL to leave the line to Jansson. */

static char *scan_string(char *at, const char **string)
{
    if (*at++ != '"') {
        return NULL;
    }
    *string = at;
    while ((signed char)*at >= ' ' && *at != '"' && *at != '\\') {
        at++;
    }
    if (*at != '"') {
        return NULL;
    }
    *at = '\0';
    return at + 1;
}

static char *scan_integer(char *at, int64_t *integer)
{
    const char *start = at;
    int64_t value = 0;
    while (*at >= '0' && *at <= '9' && at - start < 18) {
        value = 10 * value + (*at++ - '0');
    }
    *integer = value;
    return at == start || (*start == '0' && at - start > 1) ? NULL : at;
}

static char *scan_literal(char *at, const char *word, struct member *member, json_type type)
{
    member->type = type;
    for (; *word; word++) {
        if (*at++ != *word) {
            return NULL;
        }
    }
    return at;
}

static char *scan_object(struct members *members, char *at, bool is_inner);

static char *scan_value(struct members *members, char *at, struct member *member)
{
    switch (*at) {
    case '"':
        member->type = JSON_STRING;
        return scan_string(at, &member->string);
    case '{':
        member->type = JSON_OBJECT;
        return member->is_inner ? NULL : scan_object(members, at, true);
    case 'n':
        return scan_literal(at, "null", member, JSON_NULL);
    case 't':
        return scan_literal(at, "true", member, JSON_TRUE);
    case 'f':
        return scan_literal(at, "false", member, JSON_FALSE);
    default:
        member->type = JSON_INTEGER;
        return scan_integer(at, &member->integer);
    }
}

static char *scan_object(struct members *members, char *at, bool is_inner)
{
    at = skip_space(at + 1);
    if (*at == '}') {
        return at + 1;
    }
    while (members->count < MEMBERS_MOST) {
        struct member *member = &members->list[members->count++];
        member->is_inner = is_inner;
        if (!(at = scan_string(at, &member->key))) {
            return NULL;
        }
        member->key_length = (size_t)(at - 1 - member->key);
        at = skip_space(at);
        if (*at != ':' || !(at = scan_value(members, skip_space(at + 1), member))) {
            return NULL;
        }
        at = skip_space(at);
        if (*at != ',') {
            return *at == '}' ? at + 1 : NULL;
        }
        at = skip_space(at + 1);
    }
    return NULL;
}

static bool flatten(struct members *members, json_t *object, bool is_inner)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        if (members->count == MEMBERS_MOST) {
            return false;
        }
        double real = json_real_value(value);
        bool is_whole = json_is_real(value) && fabs(real) < 0x1p63 && real == floor(real);
        members->list[members->count++] = (struct member){
            .key = key,
            .key_length = strlen(key),
            .is_inner = is_inner,
            .type = is_whole ? JSON_INTEGER : json_typeof(value),
            .integer = is_whole ? (int64_t)real : json_integer_value(value),
            .string = json_string_value(value),
        };
        if (!is_inner && json_is_object(value) && !flatten(members, value, true)) {
            return false;
        }
    }
    return true;
}

size_t members_read(struct members *members, const char *text, size_t length,
                    struct fleet_error *error)
{
    members_clear(members);
    *(char *)mempcpy(members->copy, text, length) = '\0';
    const char *end = *text == '{' ? scan_object(members, members->copy, false) : NULL;
    if (end) {
        return (size_t)(end - members->copy);
    }
    if (*text == '[' || (*text == '{' && !text[1 + strspn(text + 1, " \t")])) {
        return fleet_fail(error, "%s; JSON Lines has one object on each line, as from `jq -c%s`",
                          *text == '[' ? "an array" : "a lone brace",
                          *text == '[' ? " '.[]'" : " .");
    }
    members->count = 0;
    json_error_t problem;
    members->parsed = json_loadb(text, length, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &problem);
    if (!members->parsed) {
        /* What follows "near" quotes the line, which may hold an error's message. */
        const char *quote = strstr(problem.text, " near ");
        return json_error_code(&problem) == json_error_premature_end_of_input
                   ? fleet_fail(error, "the line ends in the middle of an event")
                   : fleet_fail(error, "not JSON: %.*s at column %d",
                                quote ? (int)(quote - problem.text) : JSON_ERROR_TEXT_LENGTH,
                                problem.text, problem.column);
    }
    if (!json_is_object(members->parsed)) {
        return fleet_fail(error, "not an object");
    }
    return flatten(members, members->parsed, false)
               ? (size_t)problem.position
               : fleet_fail(error, "more than %d fields", MEMBERS_MOST);
}

void members_clear(struct members *members)
{
    json_decref(members->parsed);
    members->parsed = NULL;
    members->count = 0;
}
