#include <errno.h>
#include <stdlib.h>

#include "capture/heap/heap.h"

enum { DEFAULT_THRESHOLD = 64 * 1024 };

RECORD_HOT_DATA size_t heap_threshold = SIZE_MAX;

static size_t chosen_threshold(void)
{
    const char *setting = getenv("MEMTALLY_BLOCK_BYTES");
    if (!setting || !*setting) {
        return DEFAULT_THRESHOLD;
    }
    char *end;
    long long bytes = strtoll(setting, &end, 10);
    if (*end || bytes < 1) {
        process_note_gap("MEMTALLY_BLOCK_BYTES is not a positive number of bytes, so heap blocks "
                         "are listed from 65536 bytes up.");
        return DEFAULT_THRESHOLD;
    }
    return (size_t)bytes;
}

void heap_start(void)
{
    if (!objects_preloaded() || !heap_blocks_start() || !heap_mappings_start()) {
        return;
    }
    heap_find_allocator();
    if (objects_symbol("malloc") == objects_symbol_after_us("malloc")) {
        process_set_flag(FORMAT_WATCHES_HEAP);
    } else {
        process_note_gap("The program has its own malloc, so its heap blocks are not listed; the "
                         "mappings that hold them are.");
    }
    heap_threshold = chosen_threshold();
}
