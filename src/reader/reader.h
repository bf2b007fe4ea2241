/*
 * Checked, read-only views of a record, live or dead. The bytes are untrusted: whatever is
 * returned from here is a private copy that has been checked, with its text terminated.
 */
#ifndef MEMTALLY_READER_H
#define MEMTALLY_READER_H

#include <stdbool.h>
#include <stddef.h>

#include "record/format.h"

enum { READER_ERROR_BYTES = 160 };

/* Stands for the last finished event, where a format_mark_kind is expected. */
#define READER_LATEST FORMAT_MARK_COUNT

struct reader_ledger {
    char device[FORMAT_DEVICE_BYTES];
    enum format_kind kind;
    uint64_t last_event;
    uint64_t live_bytes;
    uint64_t live_count;
    uint64_t allocations;
    uint64_t peak_event;
    uint64_t peak_bytes;
    uint64_t exit_bytes;
    uint64_t exit_count;
    uint64_t largest_bytes;
    uint64_t failures;
    struct format_pool pool;
    uint8_t uuid[FORMAT_UUID_BYTES];
};

/* The header, as of one event. */
struct reader_record {
    const unsigned char *data;
    size_t size;
    /* The writer may be changing `data`. */
    bool live;
    /* The writer was too quick, so the figures are each right but from different events. */
    bool torn;
    bool closed;
    uint32_t flags;
    uint64_t commit;
    uint64_t collections;
    uint64_t backward_event;
    struct format_identity identity;
    struct format_mark marks[FORMAT_MARK_COUNT];
    /* After a failure, the end of a sentence about the file: "is truncated: ...". */
    char error[READER_ERROR_BYTES];
    unsigned gap_count;
    unsigned section_count;
    unsigned ledger_count;
    char gaps[FORMAT_MAX_GAPS][FORMAT_GAP_BYTES];
    struct format_section sections[FORMAT_MAX_SECTIONS];
    struct reader_ledger ledgers[FORMAT_MAX_LEDGERS];
};

/* ---- header.c ---- */

/* `data` is aligned to 8 bytes and outlasts the record. On failure, sets `record->error`. */
bool reader_open(struct reader_record *record, const void *data, size_t size, bool live);
/* The first section of a type, unchecked but for its bounds, or NULL. */
const void *reader_section(const struct reader_record *record, enum format_section_type type,
                           size_t *bytes);
/* Sets `record->error` and returns false. */
__attribute__((format(printf, 2, 3))) bool reader_fail(struct reader_record *record,
                                                       const char *format, ...);
/* The peak mark whose sum includes this ledger, or READER_LATEST if none does. */
enum format_mark_kind reader_sum_of(const struct reader_ledger *ledger);

/* ---- list.c ---- */

struct reader_buffer {
    uint64_t born;
    uint64_t address;
    uint64_t bytes;
    format_ref site;
    format_ref shape;
    format_ref label;
    format_ref operation;
    uint32_t padding;
    uint8_t ledger;
    uint8_t role;
    uint8_t flags;
};

struct reader_total {
    uint64_t bytes;
    uint64_t count;
};

/* What was alive at one event. */
struct reader_list {
    uint64_t event;
    struct reader_buffer *buffers;
    size_t count;
    /* Each ledger's true figures, FORMAT_UNKNOWN where a partial list leaves them in doubt. */
    struct reader_total totals[FORMAT_MAX_LEDGERS];
    /* Buffers may be missing, because the record spilled or changed while it was read. */
    bool partial;
    /* How many bytes are known to be missing. */
    uint64_t unlisted_bytes;
    /* The writer reused nodes during the read, so the buffers have been left without names. */
    bool nameless;
    /* A ref has led to something other than a node of the right kind. */
    bool met_bad_ref;
    unsigned char *nodes;
    size_t node_bytes;
};

/* Makes one attempt to list a mark that has happened, or READER_LATEST. */
bool reader_list(struct reader_record *record, enum format_mark_kind mark,
                 struct reader_list *list);
void reader_list_free(struct reader_list *list);

/* ---- nodes.c: a ref that is 0 or bad gives NULL or false ---- */

const struct format_node *reader_node(struct reader_list *list, format_ref ref,
                                      enum format_node_kind kind);

struct reader_type {
    format_ref dtype;
    uint32_t rank;
    const int64_t *shape; /* NULL when unknown */
};

struct reader_type reader_type(struct reader_list *list, format_ref ref);

struct reader_frame {
    bool native;
    format_ref caller;
    format_ref file;     /* for a native frame, the object's path */
    format_ref function; /* for a native frame, the build id */
    uint64_t position;   /* the line, or the return address less the load bias */
};

/* Callers may form a cycle, so follow at most FORMAT_MAX_FRAMES of them. */
bool reader_frame(struct reader_list *list, format_ref ref, struct reader_frame *frame);

/* ---- file.c ---- */

struct reader_file {
    char *path;
    struct reader_record record;
};

/* Maps a file. On failure, sets `file->record.error`. Close the file either way. */
bool reader_file_open(struct reader_file *file, const char *path);
/* reader_list, which for a live record is tried again for a short while, from a fresh header. */
bool reader_file_list(struct reader_file *file, enum format_mark_kind mark,
                      struct reader_list *list);
void reader_file_close(struct reader_file *file);

#endif
