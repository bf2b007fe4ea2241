#include "fleet/batch.h"

#include <stdlib.h>
#include <string.h>

#include "fleet/privacy.h"
#include "support/memory.h"
#include "text/text.h"

enum { BATCH_TEXT_BYTES = 4 << 20, LONGEST_TEXT = 32 << 10 };

void batch_create(struct batch *batch, size_t room)
{
    *batch = (struct batch){
        .events = must_allocate(room, sizeof *batch->events),
        .room = room,
        .text = must_allocate(BATCH_TEXT_BYTES + COLUMN_COUNT * (LONGEST_TEXT + 1), 1),
    };
}

bool batch_is_full(const struct batch *batch)
{
    return batch->count == batch->room || batch->text_size >= BATCH_TEXT_BYTES;
}

/* A record may hold any bytes, and OTLP refuses a whole request for one that is not UTF-8. */
static void replace_stray_bytes(char *text)
{
    for (char *at = text; *at;) {
        uint32_t code;
        unsigned length = *at & 0x80 ? text_decode((unsigned char *)at, &code) : 1;
        if (!length) {
            *at = '?';
        }
        at += length;
    }
}

static const char *keep_text(struct batch *batch, const char *text, bool is_error_type)
{
    char *copy = batch->text + batch->text_size;
    size_t length = strnlen(text, LONGEST_TEXT);
    *(char *)mempcpy(copy, text, length) = '\0';
    batch->text_size += length + 1;
    /* A program may have passed "ValueError: the message" for a type. */
    char *message = is_error_type ? strstr(copy, ": ") : NULL;
    if (message) {
        *message = '\0';
    }
    replace_stray_bytes(copy);
    privacy_cut_homes(copy);
    return copy;
}

void batch_add(struct batch *batch, const struct event *event)
{
    struct event *copy = &batch->events[batch->count++];
    *copy = *event;
    for (size_t at = 0; at < COLUMN_COUNT; at++) {
        const struct column *column = &event_columns[at];
        if (column->type == COLUMN_TEXT) {
            const char *text = event_text(event, column);
            *(const char **)((char *)copy + column->offset) =
                *text ? keep_text(batch, text, at == COLUMN_OF_error_type) : "";
        }
    }
    event_derive_keys(copy);
    struct batch_cohort *cohort = table_item(&batch->cohorts, copy->cohort, sizeof *cohort);
    if (!cohort->example || copy->time_us < cohort->first_us) {
        cohort->example = copy;
        cohort->first_us = copy->time_us;
    }
}

void batch_empty(struct batch *batch)
{
    batch->count = batch->text_size = 0;
    table_free(&batch->cohorts);
}

void batch_free(struct batch *batch)
{
    batch_empty(batch);
    free(batch->events);
    free(batch->text);
}
