/* The table that every binding's print_largest_arrays shows. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "api/list.h"
#include "record/format.h"
#include "text/text.h"

enum { DEVICE_WIDTH = 8, TYPE_WIDTH = 28 };

static void pad_from(FILE *out, long start, int width)
{
    int used = (int)(ftell(out) - start);
    fprintf(out, "%*s", 2 + (used < width ? width - used : 0), "");
}

static void write_row(FILE *out, const struct memtally_array *array)
{
    fprintf(out, "%10s  ", text_size(array->bytes, (char[TEXT_SIZE_BYTES]){0}));
    long start = ftell(out);
    text_write_escaped(out, array->device);
    pad_from(out, start, DEVICE_WIDTH);
    start = ftell(out);
    text_write_type(out, array->dtype, array->shape, array->rank);
    if (array->file) {
        pad_from(out, start, TYPE_WIDTH);
        const char *slash = strrchr(array->file, '/');
        text_write_escaped(out, slash ? slash + 1 : array->file);
        fprintf(out, ":%" PRIu32, array->line);
    }
    const char *name = array->label ? array->label : array->module;
    if (name) {
        fputs("  ", out);
        text_write_escaped(out, name);
    }
    fputc('\n', out);
}

static void write_table(FILE *out, const memtally_list *list)
{
    fprintf(out, "%s in %" PRIu64 " %s", text_size(list->total_bytes, (char[TEXT_SIZE_BYTES]){0}),
            list->total_count, list->total_count == 1 ? "array" : "arrays");
    if (list->count && list->count < list->total_count) {
        fprintf(out, "; the largest %zu", list->count);
    }
    fputs(list->count ? ":\n" : "\n", out);
    for (size_t at = 0; at < list->count; at++) {
        write_row(out, &list->arrays[at]);
    }
    char gap[FORMAT_GAP_BYTES];
    for (size_t at = 0; memtally_gap(at, gap, sizeof gap) > 0; at++) {
        fputs("Incomplete: ", out);
        text_write_escaped(out, gap);
        fputc('\n', out);
    }
}

const char *memtally_list_text(memtally_list *list)
{
    if (list && !list->text) {
        int saved_errno = errno;
        size_t length;
        FILE *out = open_memstream(&list->text, &length);
        if (out) {
            write_table(out, list);
            fclose(out);
        }
        errno = saved_errno;
    }
    return list ? list->text : NULL;
}
