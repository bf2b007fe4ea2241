/*
 * The pickle that torch.cuda.memory._dump_snapshot writes. Each array is a segment of one block,
 * and the trace allocates the listed arrays in the order of their birth. It holds plain data
 * alone, in those opcodes that the unpickler in PyTorch's web viewer knows too.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/dictionary.h"
#include "analysis/stacks.h"
#include "render/export.h"
#include "render/layout.h"
#include "support/memory.h"

#define PROTOCOL "\x80\x04"
#define STOP "."
/* Items are appended one by one, since the viewer cannot take a long list's at once. */
#define EMPTY_LIST "]"
#define APPEND_ITEM "a"
#define BEGIN_DICTIONARY "}("
#define END_DICTIONARY "u"
#define LONG_OF_8_BYTES "\x8a\x08"
#define INT32 "J"
#define TEXT "X"
#define MEMOIZE "\x94"
#define RECALL "j"

struct pickler {
    FILE *out;
    /* Texts and stacks, each written once and then recalled by its number in `places`. */
    struct dictionary memo;
    uint32_t *places;
    size_t place_count;
    uint32_t memoized;
};

struct array {
    const struct analysis_group *group;
    const struct reader_buffer *buffer;
    uint32_t device;
};

static void write_word(FILE *out, const char *opcode, uint64_t word, size_t bytes)
{
    word = htole64(word);
    fputs(opcode, out);
    fwrite(&word, 1, bytes, out);
}

/* Recalls what `key` stands for and returns true, or leaves it to be written and remembered. */
static bool recall(struct pickler *pickler, const void *key, size_t bytes, uint32_t *number)
{
    *number = dictionary_add(&pickler->memo, key, bytes);
    if (*number < pickler->place_count) {
        write_word(pickler->out, RECALL, pickler->places[*number], 4);
        return true;
    }
    APPEND(pickler->places, pickler->place_count);
    return false;
}

static void remember(struct pickler *pickler, uint32_t number)
{
    fputs(MEMOIZE, pickler->out);
    pickler->places[number] = pickler->memoized++;
}

static void write_text(struct pickler *pickler, const char *text)
{
    uint32_t number;
    if (!recall(pickler, text, strlen(text), &number)) {
        char *escaped = layout_escape(text);
        write_word(pickler->out, TEXT, strlen(escaped), 4);
        fputs(escaped, pickler->out);
        free(escaped);
        remember(pickler, number);
    }
}

static void set_text(struct pickler *pickler, const char *key, const char *text)
{
    write_text(pickler, key);
    write_text(pickler, text);
}

static void set_number(struct pickler *pickler, const char *key, uint64_t number)
{
    write_text(pickler, key);
    bool is_small = number <= INT32_MAX;
    write_word(pickler->out, is_small ? INT32 : LONG_OF_8_BYTES, number, is_small ? 4 : 8);
}

static void begin_list(struct pickler *pickler, const char *key)
{
    write_text(pickler, key);
    fputs(EMPTY_LIST, pickler->out);
}

static void set_frames(struct pickler *pickler, const struct array *array)
{
    /* No text starts with a zero byte. */
    uint64_t key[] = {0, (uintptr_t)array->group->process, array->buffer->site};
    uint32_t number;
    write_text(pickler, "frames");
    if (recall(pickler, key, sizeof key, &number)) {
        return;
    }
    struct analysis_place frames[FORMAT_MAX_FRAMES];
    size_t depth = analysis_stack(array->group->process, array->buffer->site, frames);
    fputs(EMPTY_LIST, pickler->out);
    for (size_t at = 0; at < depth; at++) {
        fputs(BEGIN_DICTIONARY, pickler->out);
        set_text(pickler, "filename", frames[at].file ? frames[at].file : "??");
        set_number(pickler, "line", frames[at].line);
        set_text(pickler, "name", stacks_frame_name(&frames[at]));
        fputs(END_DICTIONARY APPEND_ITEM, pickler->out);
    }
    remember(pickler, number);
}

static void write_segment(struct pickler *pickler, const struct array *array)
{
    const struct reader_buffer *buffer = array->buffer;
    uint64_t requested = buffer->bytes - (buffer->padding < buffer->bytes ? buffer->padding : 0);
    fputs(BEGIN_DICTIONARY, pickler->out);
    set_number(pickler, "device", array->device);
    set_number(pickler, "address", buffer->address);
    set_number(pickler, "total_size", buffer->bytes);
    set_number(pickler, "allocated_size", buffer->bytes);
    set_number(pickler, "active_size", buffer->bytes);
    set_number(pickler, "requested_size", requested);
    set_number(pickler, "stream", 0);
    set_text(pickler, "segment_type", "large");
    set_text(pickler, "device_name", array->group->ledger->device);
    set_number(pickler, "pid", array->group->process->pid);
    set_frames(pickler, array);
    begin_list(pickler, "blocks");
    fputs(BEGIN_DICTIONARY, pickler->out);
    set_number(pickler, "address", buffer->address);
    set_number(pickler, "size", buffer->bytes);
    set_number(pickler, "requested_size", requested);
    set_text(pickler, "state", "active_allocated");
    set_frames(pickler, array);
    fputs(END_DICTIONARY APPEND_ITEM END_DICTIONARY APPEND_ITEM, pickler->out);
}

static void write_allocation(struct pickler *pickler, const struct array *array)
{
    fputs(BEGIN_DICTIONARY, pickler->out);
    set_text(pickler, "action", "alloc");
    set_number(pickler, "addr", array->buffer->address);
    set_number(pickler, "size", array->buffer->bytes);
    set_number(pickler, "stream", 0);
    set_frames(pickler, array);
    fputs(END_DICTIONARY APPEND_ITEM, pickler->out);
}

static int by_device_and_birth(const void *left, const void *right)
{
    const struct array *first = left;
    const struct array *second = right;
    if (first->device != second->device) {
        return first->device < second->device ? -1 : 1;
    }
    return (first->buffer->born > second->buffer->born) -
           (first->buffer->born < second->buffer->born);
}

/* Each process's device gets a number, from the one with the largest group on. */
static struct array *list_arrays(const struct analysis *analysis, size_t *count)
{
    struct array *arrays = NULL;
    struct dictionary devices = {0};
    for (size_t at = 0; at < analysis->group_count; at++) {
        const struct analysis_group *group = &analysis->groups[at];
        if (group->ledger->kind != FORMAT_KIND_ARRAY) {
            continue;
        }
        uint32_t device = dictionary_add(&devices, &group->ledger, sizeof group->ledger);
        for (uint32_t member = group->first_member; member != ANALYSIS_NO_MEMBER;
             member = group->process->next_member[member]) {
            *APPEND(arrays, *count) =
                (struct array){group, &group->process->list.buffers[member], device};
        }
    }
    dictionary_free(&devices);
    if (arrays) {
        qsort(arrays, *count, sizeof *arrays, by_device_and_birth);
    }
    return arrays;
}

void render_torch_snapshot(FILE *out, const struct analysis *analysis)
{
    struct pickler pickler = {out};
    size_t count = 0;
    struct array *arrays = list_arrays(analysis, &count);
    fputs(PROTOCOL BEGIN_DICTIONARY, out);
    begin_list(&pickler, "segments");
    for (size_t at = 0; at < count; at++) {
        write_segment(&pickler, &arrays[at]);
    }
    begin_list(&pickler, "device_traces");
    fputs(EMPTY_LIST, out);
    for (size_t at = 0; at < count; at++) {
        fputs(at && arrays[at].device != arrays[at - 1].device ? APPEND_ITEM EMPTY_LIST : "", out);
        write_allocation(&pickler, &arrays[at]);
    }
    fputs(APPEND_ITEM END_DICTIONARY STOP, out);
    free(arrays);
    free(pickler.places);
    dictionary_free(&pickler.memo);
}
