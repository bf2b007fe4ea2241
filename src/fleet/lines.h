/* Reads the lines of a plain or gzipped file, in bounded memory. */
#ifndef MEMTALLY_FLEET_LINES_H
#define MEMTALLY_FLEET_LINES_H

#include <stdbool.h>
#include <stdint.h>
#include <zlib.h>

#include "fleet/members.h"

/* A line that is too long is skipped, but only this far, since it may never end. */
enum { LINES_SKIPPED_MIB = 256 };

struct lines {
    gzFile file;
    /* The latest line, terminated and without its LF, CRLF or CR. */
    char *text;
    size_t length;
    /* Where it starts in the unpacked file. */
    int64_t offset;
    bool has_ending;
    /* Then `text` is only its last part. */
    bool is_too_long;
    /* It could not be skipped, so nothing more can be read. */
    bool is_endless;

    int64_t buffer_offset;
    size_t start;
    size_t end;
    bool follows_return;
    char buffer[4 * MEMBERS_LINE_BYTES + 1];
};

/* Starts at an offset in the unpacked file. */
void lines_seek(struct lines *lines, int64_t offset);
bool lines_next(struct lines *lines);

#endif
