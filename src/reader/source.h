/* Quotes a line of a watched program's source. */
#ifndef MEMTALLY_READER_SOURCE_H
#define MEMTALLY_READER_SOURCE_H

#include "record/format.h"

enum source_state {
    SOURCE_FOUND,
    SOURCE_GONE,
    /* The file was written after the run began, so its line may not be the one that ran. */
    SOURCE_CHANGED,
    /* It was a notebook's cell, which only the kernel knows. */
    SOURCE_IN_NOTEBOOK,
    /* It is not source code, or cannot be read. */
    SOURCE_WITHHELD,
};

enum { SOURCE_LINE_BYTES = 256 };

struct source_line {
    enum source_state state;
    char text[SOURCE_LINE_BYTES]; /* without its indentation; empty unless found */
};

/* Code that is in no file, by the name that its frames have. A list ends with a NULL name. */
struct source_cell {
    const char *name;
    const char *text;
};

/*
 * A record may name any path, so this reads only regular files whose real name, after links, has
 * the suffix of a programming language. `cells` come first, and may be NULL.
 */
struct source_line source_read_line(const struct format_identity *identity,
                                    const struct source_cell *cells, const char *file,
                                    uint32_t line);

/* "(the file has gone)" and so on, or the line's text. */
const char *source_describe(const struct source_line *line);

#endif
