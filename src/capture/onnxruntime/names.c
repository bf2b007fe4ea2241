/* What to call a model. The name goes into events, so it holds no more of a path than it must. */
#include <stdio.h>
#include <string.h>

#include "capture/onnxruntime/onnxruntime.h"

struct text {
    const char *start;
    size_t length;
};

static bool starts_with(struct text text, const char *prefix)
{
    return text.length >= strlen(prefix) && memcmp(text.start, prefix, strlen(prefix)) == 0;
}

static bool equals(struct text text, const char *word)
{
    return text.length == strlen(word) && starts_with(text, word);
}

/* Cuts the last part off a path. */
static struct text take_last(struct text *path)
{
    const char *slash = memrchr(path->start, '/', path->length);
    const char *start = slash ? slash + 1 : path->start;
    struct text last = {start, path->length - (size_t)(start - path->start)};
    path->length -= last.length + (slash != NULL);
    return last;
}

/* Version numbers, commit hashes, and the fixed folders of model hubs. */
static bool says_nothing(struct text folder)
{
    return strspn(folder.start, "0123456789.") >= folder.length ||
           (folder.length == 40 && strspn(folder.start, "0123456789abcdef") == 40) ||
           equals(folder, "onnx") || equals(folder, "snapshots");
}

static bool is_home(struct text parent)
{
    return equals(parent, "/home") || equals(parent, "/Users");
}

/* "resnet50.onnx" is "resnet50". Many files are called "model", so those get their folder too. */
void ort_name_from_path(const char *path, char name[ORT_NAME_BYTES])
{
    struct text rest = {path, strlen(path)};
    struct text file = take_last(&rest);
    const char *dot = memrchr(file.start, '.', file.length);
    file.length = dot && dot != file.start ? (size_t)(dot - file.start) : file.length;
    struct text folder = {"", 0};
    while ((equals(file, "model") || starts_with(file, "model_")) && rest.length &&
           !folder.length) {
        folder = take_last(&rest);
        folder.length = says_nothing(folder) || is_home(rest) ? 0 : folder.length;
    }
    if (starts_with(folder, "models--")) {
        folder =
            (struct text){folder.start + strlen("models--"), folder.length - strlen("models--")};
    }
    snprintf(name, ORT_NAME_BYTES, "%.*s%s%.*s", (int)(folder.length < 80 ? folder.length : 80),
             folder.start, folder.length ? "/" : "", (int)file.length, file.start);
    if (!*name) {
        snprintf(name, ORT_NAME_BYTES, ORT_UNNAMED);
    }
}

enum { WIRE_VARINT = 0, WIRE_LENGTH = 2, MODEL_GRAPH_FIELD = 7, GRAPH_NAME_FIELD = 2 };

static uint64_t take_varint(struct text *message)
{
    uint64_t value = 0;
    for (unsigned shift = 0; message->length && shift < 64; shift += 7) {
        unsigned char byte = (unsigned char)*message->start++;
        message->length--;
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            break;
        }
    }
    return value;
}

/* A field of a protobuf message, or nothing. Models and graphs have no fixed-width fields. */
static struct text find_field(struct text message, uint64_t number)
{
    while (message.length) {
        uint64_t tag = take_varint(&message);
        uint64_t length = take_varint(&message);
        if ((tag & 7) == WIRE_VARINT) {
            continue;
        }
        if ((tag & 7) != WIRE_LENGTH || length > message.length) {
            break;
        }
        if (tag >> 3 == number) {
            return (struct text){message.start, length};
        }
        message = (struct text){message.start + length, message.length - length};
    }
    return (struct text){"", 0};
}

void ort_name_from_bytes(const void *model, size_t length, char name[ORT_NAME_BYTES])
{
    struct text graph = find_field((struct text){model, model ? length : 0}, MODEL_GRAPH_FIELD);
    struct text found = find_field(graph, GRAPH_NAME_FIELD);
    snprintf(name, ORT_NAME_BYTES, "%.*s",
             (int)(found.length < ORT_NAME_BYTES ? found.length : ORT_NAME_BYTES), found.start);
    if (!*name) {
        snprintf(name, ORT_NAME_BYTES, ORT_UNNAMED);
    }
}
