/* Where a record's bytes live: a file that grows by sections, or private memory. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "record/internal.h"

static const char NO_MEMORY_GAP[] = "memtally itself ran out of memory, so some buffers may be "
                                    "missing from the totals and lists.";

void *record_allocate(struct record *record, size_t bytes)
{
    int saved_errno = errno;
    void *memory = os_allocate(bytes);
    if (memory) {
        os_withhold_from_children(memory, bytes);
    } else if (record->header) {
        record_note_gap(record, NO_MEMORY_GAP);
    }
    errno = saved_errno;
    return memory;
}

void record_release(void *memory, size_t bytes)
{
    int saved_errno = errno;
    os_release(memory, bytes);
    errno = saved_errno;
}

void record_set_flag(struct record *record, enum format_header_flag flag)
{
    atomic_fetch_or(&record->header->flags, flag);
}

void record_note_gap(struct record *record, const char *sentence)
{
    struct format_header *header = record->header;
    uint32_t count = atomic_load_explicit(&header->gap_count, memory_order_relaxed);
    for (uint32_t at = 0; at < count; at++) {
        if (strncmp(header->gaps[at], sentence, FORMAT_GAP_BYTES - 1) == 0) {
            return;
        }
    }
    if (count < FORMAT_MAX_GAPS) {
        snprintf(header->gaps[count], FORMAT_GAP_BYTES, "%s",
                 count < FORMAT_MAX_GAPS - 1 ? sentence
                                             : "There are more gaps than can be listed.");
        atomic_store_explicit(&header->gap_count, count + 1, memory_order_release);
    }
}

static void publish_section(struct record *record, enum format_section_type type, size_t bytes)
{
    struct format_header *header = record->header;
    header->sections[record->segment_count] =
        (struct format_section){.type = type, .offset = record->file_bytes, .bytes = bytes};
    record->file_bytes += bytes;
    atomic_store_explicit(&header->section_count, record->segment_count + 1, memory_order_release);
}

/* Once one section is private all later ones are, since sections join up in directory order. */
static void spill(struct record *record, int error)
{
    char sentence[FORMAT_GAP_BYTES];
    snprintf(sentence, sizeof sentence,
             "The record could not grow (%s). The totals are exact, but later buffers and names "
             "are missing from the lists.",
             os_error_text(error));
    record->spilled = true;
    record_note_gap(record, sentence);
    record_set_flag(record, FORMAT_SPILLED);
}

void *record_add_section(struct record *record, enum format_section_type type, size_t bytes)
{
    if (record->segment_count == RECORD_MAX_SEGMENTS) {
        record_note_gap(record, NO_MEMORY_GAP);
        return NULL;
    }
    void *memory = NULL;
    if (record->on_disk && !record->spilled) {
        int saved_errno = errno;
        memory = os_file_extend(&record->file, record->file_bytes, bytes);
        if (!memory) {
            spill(record, errno);
        }
        errno = saved_errno;
    }
    if (!memory) {
        memory = record_allocate(record, bytes);
    }
    if (!memory) {
        return NULL;
    }
    if (!record->spilled) {
        publish_section(record, type, bytes);
    }
    record->segments[record->segment_count++] = (struct record_segment){memory, bytes, type};
    return memory;
}

static void fill_header(void *memory, void *identity)
{
    struct format_header *header = memory;
    memcpy(header->magic, FORMAT_MAGIC, sizeof header->magic);
    header->version = FORMAT_VERSION;
    header->identity = *(const struct format_identity *)identity;
}

static int open_header(struct record *record, const char *path, void *identity)
{
    if (!path) {
        record->header = record_allocate(record, FORMAT_BLOCK_BYTES);
        if (!record->header) {
            return ENOMEM;
        }
        fill_header(record->header, identity);
        return 0;
    }
    if (strlen(path) >= sizeof record->file.path) {
        return ENAMETOOLONG;
    }
    memcpy(record->file.path, path, strlen(path) + 1);
    int saved_errno = errno;
    record->header = os_file_create(&record->file, FORMAT_BLOCK_BYTES, fill_header, identity);
    int error = record->header ? 0 : errno;
    errno = saved_errno;
    record->on_disk = !error;
    return error;
}

int record_open(struct record *record, const char *path, const struct format_identity *identity)
{
    int error = open_header(record, path, (void *)identity);
    if (error) {
        return error;
    }
    record->file_bytes = FORMAT_BLOCK_BYTES;
    if (!index_open(record) || !memo_open(record) || !slots_grow(record) || !nodes_open(record)) {
        record_close(record);
        return ENOMEM;
    }
    return 0;
}

void record_close(struct record *record)
{
    ranges_clear(&record->window.host_arrays);
    index_close(record);
    memo_close(record);
    nodes_close(record);
    for (unsigned at = 0; at < record->segment_count; at++) {
        record_release(record->segments[at].memory, record->segments[at].bytes);
    }
    record_release(record->header, FORMAT_BLOCK_BYTES);
    memset(&record->header, 0, sizeof *record - offsetof(struct record, header));
}

size_t record_copy(const struct record *record, void *buffer, size_t size)
{
    if (record->file_bytes <= size) {
        const struct format_header *header = record->header;
        memcpy(buffer, header, FORMAT_BLOCK_BYTES);
        for (uint32_t at = 0; at < atomic_load(&header->section_count); at++) {
            memcpy((char *)buffer + header->sections[at].offset, record->segments[at].memory,
                   record->segments[at].bytes);
        }
    }
    return (size_t)record->file_bytes;
}
