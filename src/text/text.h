/* Wording that the library and the reports share. */
#ifndef MEMTALLY_TEXT_H
#define MEMTALLY_TEXT_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { TEXT_SIZE_BYTES = 16 };

/* "800 B", "4.0 MiB", "904 MiB". Returns `buffer`. */
const char *text_size(uint64_t bytes, char buffer[TEXT_SIZE_BYTES]);

/* Writes "float32 [2, 3]". Either part may be NULL; with neither, "untyped". */
void text_write_type(FILE *out, const char *dtype, const int64_t *shape, size_t rank);

/*
 * Writes text from a watched program as valid UTF-8 that cannot steer a terminal: control
 * characters, direction overrides and stray bytes become escapes such as \x1b.
 */
void text_write_escaped(FILE *out, const char *text);

/* Returns the length of the UTF-8 character at `text`, or 0 if it is not one. */
unsigned text_decode(const unsigned char *text, uint32_t *code);

/* Whose code a source file is. A buffer's line is that of its innermost frame of highest rank. */
enum text_owner {
    /* The standard library, an ML runtime, or code that one generated. */
    TEXT_OWNER_RUNTIME,
    TEXT_OWNER_PACKAGE,
    TEXT_OWNER_USER,
};

enum text_owner text_owner_of(const char *path, size_t length);

#endif
