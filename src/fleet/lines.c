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
    size_t at = lines->start + strcspn(lines->buffer + lines->start, "\r\n");
    if (lines->buffer[at]) {
        return at;
    }
    /* A zero byte, which may be part of the line. */
    const char *rest = lines->buffer + at;
    const char *feed = memchr(rest, '\n', lines->end - at);
    size_t length = feed ? (size_t)(feed - rest) : lines->end - at;
    const char *carriage_return = memchr(rest, '\r', length);
    return at + (carriage_return ? (size_t)(carriage_return - rest) : length);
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
        if (lines->buffer_offset - lines->offset > (int64_t)LINES_SKIPPED_MIB << 20) {
            lines->is_endless = true;
            return false;
        }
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
