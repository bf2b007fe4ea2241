#include "fleet/lines.h"

#include <stdio.h>
#include <string.h>

void lines_seek(struct lines *lines, int64_t offset)
{
    if (offset != gztell(lines->file)) {
        gzseek(lines->file, offset, SEEK_SET);
    }
    lines->buffer_offset = gztell(lines->file);
    lines->start = lines->end = 0;
    lines->follows_return = false;
}

static bool refill(struct lines *lines)
{
    if (lines->end - lines->start > MEMBERS_LINE_BYTES) {
        lines->is_too_long = true;
        lines->start = lines->end;
    }
    memmove(lines->buffer, lines->buffer + lines->start, lines->end - lines->start);
    lines->buffer_offset += (int64_t)lines->start;
    lines->end -= lines->start;
    lines->start = 0;
    int count = gzread(lines->file, lines->buffer + lines->end,
                       (unsigned)(sizeof lines->buffer - 1 - lines->end));
    lines->end += count > 0 ? (size_t)count : 0;
    lines->buffer[lines->end] = '\0';
    return count > 0;
}

/* The line's ending, or the end of the buffer. */
static size_t find_ending(const struct lines *lines)
{
    size_t at = lines->start;
    while (at < lines->end && !lines->buffer[at += strcspn(lines->buffer + at, "\r\n")]) {
        at += at < lines->end;
    }
    return at;
}

bool lines_next(struct lines *lines)
{
    lines->is_too_long = false;
    if (lines->start == lines->end && !refill(lines)) {
        return false;
    }
    lines->start += lines->follows_return && lines->buffer[lines->start] == '\n';
    lines->offset = lines->buffer_offset + (int64_t)lines->start;
    size_t ending = find_ending(lines);
    for (bool has_more = true; ending == lines->end && has_more; ending = find_ending(lines)) {
        has_more = refill(lines);
    }
    lines->text = lines->buffer + lines->start;
    lines->length = ending - lines->start;
    lines->is_too_long |= lines->length > MEMBERS_LINE_BYTES;
    lines->has_ending = ending < lines->end;
    lines->follows_return = lines->buffer[ending] == '\r';
    lines->buffer[ending] = '\0';
    lines->start = ending + lines->has_ending;
    return lines->has_ending || lines->length || lines->is_too_long;
}
