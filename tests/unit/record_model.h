/*
 * A plain model of a record: a table of what is alive, copied whole at each mark. Seeded steps
 * drive it and the real writer alike, and the real reader must then agree with it.
 */
#ifndef MEMTALLY_TESTS_RECORD_MODEL_H
#define MEMTALLY_TESTS_RECORD_MODEL_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reader/reader.h"
#include "record/record.h"
#include "support/memory.h"

enum { MODEL_LEDGERS = 6, MODEL_TEXT_BYTES = 400 };

static const struct {
    const char *device;
    enum format_kind kind;
    enum format_mark_kind sum;
} MODEL_LEDGER[MODEL_LEDGERS] = {
    {"cpu", FORMAT_KIND_ARRAY, FORMAT_MARK_ARRAY_PEAK},
    {"cuda:0", FORMAT_KIND_ARRAY, FORMAT_MARK_ARRAY_PEAK},
    {"host", FORMAT_KIND_ARRAY, FORMAT_MARK_BLOCK_PEAK},
    {"host", FORMAT_KIND_HEAP, FORMAT_MARK_BLOCK_PEAK},
    {"host", FORMAT_KIND_MAPPED_FILE, READER_LATEST},
    {"cuda:0", FORMAT_KIND_POOL, READER_LATEST},
};

/* Each cell stands for one address in one ledger. Its names all follow from two numbers. */
struct model_cell {
    uint64_t born; /* 0 when empty */
    uint64_t bytes;
    uint32_t origin;
    uint32_t label;
};

struct model {
    uint64_t random;
    size_t cell_count;
    /* The last is what is alive now. */
    struct model_cell *views[READER_LATEST + 1];
    uint64_t events[READER_LATEST + 1];
    uint64_t mark_bytes[READER_LATEST];
    uint64_t live_bytes[MODEL_LEDGERS];
    uint64_t peak_bytes[MODEL_LEDGERS];
    uint64_t allocations[MODEL_LEDGERS];
    uint32_t failure_origin;
};

static inline uint32_t random_below(uint64_t *state, size_t limit)
{
    *state = *state * UINT64_C(6364136223846793005) + 1442695040888963407U;
    return (uint32_t)((*state >> 33) * limit >> 31);
}

static inline unsigned cell_ledger(size_t cell)
{
    return (unsigned)(cell % MODEL_LEDGERS);
}

/* Every ledger uses the same addresses. */
static inline uint64_t cell_address(size_t cell)
{
    return cell / MODEL_LEDGERS * 64;
}

/* Lengths vary, so that nodes of several sizes are made and reused. */
static inline const char *model_text(uint32_t number, char text[MODEL_TEXT_BYTES])
{
    snprintf(text, MODEL_TEXT_BYTES, "%0*" PRIu32, (int)(number % 300), number);
    return text;
}

static inline void model_open(struct model *model, uint64_t seed, size_t addresses)
{
    *model = (struct model){.random = seed, .cell_count = addresses * MODEL_LEDGERS};
    for (unsigned at = 0; at <= READER_LATEST; at++) {
        model->views[at] = must_allocate(model->cell_count, sizeof(struct model_cell));
    }
}

static inline void model_close(struct model *model)
{
    for (unsigned at = 0; at <= READER_LATEST; at++) {
        free(model->views[at]);
    }
}

static inline int model_open_record(struct record *record, const char *path)
{
    memset(record, 0, sizeof *record);
    int error = record_open(record, path, &(struct format_identity){.pid = 7, .title = "model"});
    for (unsigned at = 0; !error && at < MODEL_LEDGERS; at++) {
        record_add_ledger(record, MODEL_LEDGER[at].device, MODEL_LEDGER[at].kind);
    }
    return error;
}

static inline void model_mark(struct model *model, enum format_mark_kind mark, uint64_t bytes)
{
    model->events[mark] = model->events[READER_LATEST];
    model->mark_bytes[mark] = bytes;
    memcpy(model->views[mark], model->views[READER_LATEST],
           model->cell_count * sizeof(struct model_cell));
}

static inline void model_end(struct model *model, size_t cell)
{
    model->live_bytes[cell_ledger(cell)] -= model->views[READER_LATEST][cell].bytes;
    model->views[READER_LATEST][cell] = (struct model_cell){0};
}

static inline void model_start(struct model *model, size_t cell, struct model_cell content)
{
    unsigned ledger = cell_ledger(cell);
    model_end(model, cell);
    content.born = ++model->events[READER_LATEST];
    model->views[READER_LATEST][cell] = content;
    model->allocations[ledger]++;
    model->live_bytes[ledger] += content.bytes;
    if (model->live_bytes[ledger] > model->peak_bytes[ledger]) {
        model->peak_bytes[ledger] = model->live_bytes[ledger];
    }
    enum format_mark_kind mark = MODEL_LEDGER[ledger].sum;
    uint64_t sum = 0;
    for (unsigned at = 0; at < MODEL_LEDGERS; at++) {
        sum += MODEL_LEDGER[at].sum == mark ? model->live_bytes[at] : 0;
    }
    if (mark != READER_LATEST && sum > model->mark_bytes[mark]) {
        model_mark(model, mark, sum);
    }
}

static inline struct record_buffer model_buffer(struct record *record, size_t cell,
                                                const struct model_cell *content)
{
    char text[MODEL_TEXT_BYTES];
    record_tidy_nodes(record);
    format_ref file = record_string(record, model_text(content->origin, text));
    format_ref caller = record_native_frame(record, 0, file, 0, content->origin);
    format_ref frame = record_source_frame(record, caller, file, 0, content->origin);
    return (struct record_buffer){
        .ledger = (uint8_t)cell_ledger(cell),
        .address = cell_address(cell),
        .bytes = content->bytes,
        .site = record_site(record, frame, 0),
        .shape =
            record_shape(record, record_string(record, "int8"), (int64_t[]){2, content->origin}, 2),
        .label = record_string(record, model_text(content->label, text)),
    };
}

static inline void model_resize(struct model *model, struct record *record, size_t cell,
                                uint64_t bytes)
{
    struct model_cell *now = model->views[READER_LATEST];
    size_t next = cell + MODEL_LEDGERS;
    size_t moved = next < model->cell_count && !now[next].born ? next : cell;
    struct model_cell content = now[cell];
    content.bytes = bytes;
    model_end(model, cell);
    model_start(model, moved, content);
    if (record) {
        struct format_slot *slot = record_find(record, cell_ledger(cell), cell_address(cell));
        struct record_buffer buffer = record_buffer_of(slot);
        buffer.address = cell_address(moved);
        buffer.bytes = bytes;
        record_replace(record, slot, &buffer);
    }
}

/* A description belongs to the buffer, so marks that see the buffer see the new one. */
static inline void model_describe(struct model *model, struct record *record, size_t cell,
                                  uint32_t label)
{
    for (unsigned at = 0; at <= READER_LATEST; at++) {
        if (model->views[at][cell].born == model->views[READER_LATEST][cell].born) {
            model->views[at][cell].label = label;
        }
    }
    if (record) {
        char text[MODEL_TEXT_BYTES];
        record_publish(&record_find(record, cell_ledger(cell), cell_address(cell))->label,
                       record_string(record, model_text(label, text)));
    }
}

/* Makes one change, also to `record` unless that is NULL. `ebbing` favours frees. */
static inline void model_step(struct model *model, struct record *record, bool ebbing)
{
    size_t cell = random_below(&model->random, model->cell_count);
    uint32_t choice = random_below(&model->random, 100);
    /* Sizes drift upward, so that peaks keep moving. */
    struct model_cell content = {0};
    content.bytes = random_below(&model->random, 4 + model->events[READER_LATEST] / 4);
    content.origin = random_below(&model->random, choice % 2 ? 8 : 1 << 30);
    content.label = random_below(&model->random, 1 << 30);
    bool is_alive = model->views[READER_LATEST][cell].born;
    if (choice < 4) {
        model->events[READER_LATEST]++;
        model->failure_origin = content.origin;
        model_mark(model, FORMAT_MARK_FAILURE, content.bytes);
        if (record) {
            struct record_buffer request = model_buffer(record, cell, &content);
            record_mark_failure(record, &request);
        }
    } else if (choice >= 80 && choice < 90 && ebbing) {
        if (!model->events[FORMAT_MARK_EXIT]) {
            model->events[READER_LATEST]++;
            model_mark(model, FORMAT_MARK_EXIT, 0);
        }
        if (record) {
            record_mark_exit(record);
        }
    } else if (choice < 14 && is_alive) {
        model_resize(model, record, cell, content.bytes);
    } else if (choice < 24 && is_alive) {
        model_describe(model, record, cell, content.label);
    } else if (choice < (ebbing ? 90 : 45)) {
        model->events[READER_LATEST] += is_alive;
        model_end(model, cell);
        if (record) {
            record_untrack(record, cell_ledger(cell), cell_address(cell));
        }
    } else {
        model_start(model, cell, content);
        if (record) {
            struct record_buffer buffer = model_buffer(record, cell, &content);
            record_track(record, &buffer);
        }
    }
}

static inline bool has_text(struct reader_list *list, format_ref ref, const char *text)
{
    const struct format_node *node = reader_node(list, ref, FORMAT_NODE_STRING);
    return node && node->payload_bytes == strlen(text) &&
           memcmp(node->payload, text, node->payload_bytes) == 0;
}

static inline bool has_origin(struct reader_list *list, format_ref site, format_ref shape,
                              uint32_t origin)
{
    char text[MODEL_TEXT_BYTES];
    const struct format_node *node = reader_node(list, site, FORMAT_NODE_SITE);
    struct reader_type type = reader_type(list, shape);
    struct reader_frame frame;
    return node && reader_frame(list, node->refs[FORMAT_SITE_FRAME], &frame) && !frame.native &&
           frame.position == origin && has_text(list, frame.file, model_text(origin, text)) &&
           reader_frame(list, frame.caller, &frame) && frame.native && frame.position == origin &&
           type.rank == 2 && type.shape[1] == origin && has_text(list, type.dtype, "int8");
}

static inline const char *list_difference(const struct model *model, enum format_mark_kind mark,
                                          struct reader_list *list)
{
    size_t count = 0;
    for (size_t cell = 0; cell < model->cell_count; cell++) {
        count += model->views[mark][cell].born != 0;
    }
    if (list->partial || list->event != model->events[mark] || list->count != count) {
        return "a list's event or length";
    }
    for (size_t at = 0; at < count; at++) {
        char text[MODEL_TEXT_BYTES];
        const struct reader_buffer *buffer = &list->buffers[at];
        const struct model_cell *cell =
            &model->views[mark][buffer->address / 64 * MODEL_LEDGERS + buffer->ledger];
        if (buffer->born != cell->born || buffer->bytes != cell->bytes) {
            return "a buffer's birth or size";
        }
        if (!has_origin(list, buffer->site, buffer->shape, cell->origin) ||
            !has_text(list, buffer->label, model_text(cell->label, text))) {
            return "a buffer's names";
        }
    }
    return NULL;
}

/* What the reader sees that the model does not, or NULL. */
static inline const char *model_difference(const struct model *model, struct reader_record *record)
{
    for (unsigned at = 0; at < MODEL_LEDGERS; at++) {
        const struct reader_ledger *ledger = &record->ledgers[at];
        if (ledger->live_bytes != model->live_bytes[at] ||
            ledger->peak_bytes != model->peak_bytes[at] ||
            ledger->allocations != model->allocations[at]) {
            return "a ledger's totals";
        }
    }
    const char *difference = NULL;
    for (enum format_mark_kind mark = 0; mark <= READER_LATEST && !difference; mark++) {
        struct reader_list list;
        if (mark != READER_LATEST && record->marks[mark].bytes != model->mark_bytes[mark]) {
            return "a mark's bytes";
        }
        if (!reader_list(record, mark, &list)) {
            return record->error;
        }
        difference = list_difference(model, mark, &list);
        const struct format_mark *failure = &record->marks[FORMAT_MARK_FAILURE];
        if (failure->event &&
            !has_origin(&list, failure->site, failure->shape, model->failure_origin)) {
            difference = "the failure's names";
        }
        reader_list_free(&list);
    }
    return difference;
}

#endif
