/* Names addresses in native code, from the binaries and debug files on this machine. */
#ifndef MEMTALLY_READER_SYMBOLS_H
#define MEMTALLY_READER_SYMBOLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The binaries that have been opened, and the names found in them. NULL is an empty one. */
struct symbols;

struct symbols_name {
    /* "program+0x1a2b" when there is no symbol, or the binary has gone or changed. */
    const char *function;
    const char *file;
    uint32_t line;
    /* It is the C++ library's or an allocator's wrapper, so its caller says more. */
    bool is_library_code;
};

/* `offset` is a return address less the load bias. The name lasts as long as `*symbols`. */
struct symbols_name symbols_find(struct symbols **symbols, const char *object, const void *build_id,
                                 size_t build_id_bytes, uint64_t offset);
/* Whether a binary is the C or C++ library, or an allocator. */
bool symbols_is_allocator(const char *object);
void symbols_free(struct symbols *symbols);

#endif
