/* Starts the record and answers questions about it. */
#include <stdlib.h>
#include <string.h>

#include "api/api.h"
#include "exports.h"
#include "text/text.h"

HOST_IMPORT("array")
void host_array(double id, double bytes, double logical_bytes, const char *device,
                const char *dtype, const int64_t *shape, size_t rank, const char *label,
                const char *usage, size_t usage_bytes, const char *file, uint32_t line);

EXPORT("start") int start(void)
{
    return process_start(&(struct process_options){.in_memory = true});
}

EXPORT("liveBytes") double live_bytes(const char *device)
{
    return (double)memtally_live_bytes(device);
}

static int ledger_of(const char *device)
{
    return device ? memtally_ledger(device, MEMTALLY_ARRAY) : -1;
}

/* Passes the figures to the host one by one, in the order of the struct, and then the padding. */
EXPORT("stats") int stats(const char *device)
{
    struct memtally_stats found = {.struct_size = sizeof found};
    int error = memtally_memory_stats(device, &found);
    const int64_t figures[] = {found.bytes_in_use,
                               found.peak_bytes_in_use,
                               found.num_allocs,
                               found.largest_alloc_size,
                               found.pool_bytes,
                               found.peak_pool_bytes,
                               found.live_count,
                               found.pool_bytes_in_use,
                               error ? 0 : (int64_t)rows_padding_bytes(ledger_of(device))};
    for (size_t at = 0; at < sizeof figures / sizeof *figures; at++) {
        host_figure((double)figures[at]);
    }
    return error;
}

static void pass_array(const struct memtally_array *array)
{
    const struct record *record = the_record();
    const struct format_slot *slot =
        record_find(record, (unsigned)ledger_of(array->device), array->address);
    const struct format_node *usage = record_node(record, slot->operation);
    host_array(id_of(array->address), (double)array->bytes, (double)(array->bytes - slot->padding),
               array->device, array->dtype, array->shape, array->rank, array->label,
               usage ? (const char *)usage->payload : NULL, usage ? usage->payload_bytes : 0,
               array->file, array->line);
}

EXPORT("largest") int largest(const char *device, size_t count)
{
    memtally_list *list;
    int error = memtally_largest(device, count, &list);
    for (size_t at = 0; memtally_list_get(list, at); at++) {
        pass_array(memtally_list_get(list, at));
    }
    memtally_list_free(list);
    return error;
}

/* These three return text to be freed, or NULL. */

EXPORT("largestText") char *largest_text(const char *device, size_t count)
{
    memtally_list *list;
    memtally_largest(device, count, &list);
    const char *text = memtally_list_text(list);
    char *copy = text ? strdup(text) : NULL;
    memtally_list_free(list);
    return copy;
}

EXPORT("sizeText") char *size_text(double bytes)
{
    return strdup(text_size((uint64_t)bytes, (char[TEXT_SIZE_BYTES]){0}));
}

EXPORT("escapedText") char *escaped_text(const char *text)
{
    char *escaped = NULL;
    size_t length;
    FILE *out = open_memstream(&escaped, &length);
    if (out) {
        text_write_escaped(out, text);
        fclose(out);
    }
    return escaped;
}
