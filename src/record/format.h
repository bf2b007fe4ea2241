/*
 * The record's file format. docs/record-format.md describes it in prose.
 *
 * A record is a header followed by the sections that its directory lists. All fields are
 * little-endian and of fixed width, and all references are offsets.
 *
 * Invariants, true after a kill at any instruction:
 *  - Every change is an event with a number. `commit` is the last finished one, and whatever
 *    carries a higher number is half-written and must be ignored.
 *  - A slot was alive at event t when 0 < born <= t < died.
 *  - A figure that spans several words has two copies, each stamped with its event before the
 *    rest is written. The valid copy is the one with the highest stamp that is <= commit.
 *  - A slot that is alive at `commit`, at a mark or at its ledger's peak is never reused.
 *  - A node is whole before anything refers to it, and is reused only after `collections` rises.
 *  - A section exists on disk before `section_count` includes it.
 */
#ifndef MEMTALLY_RECORD_FORMAT_H
#define MEMTALLY_RECORD_FORMAT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FORMAT_MAGIC "MEMTALLY"
#define FORMAT_SUFFIX ".record"
#define FORMAT_UNKNOWN UINT64_MAX
#define FORMAT_NEVER UINT64_MAX
#define FORMAT_MAX_BYTES (UINT64_C(1) << 62)

enum {
    FORMAT_VERSION = 1,
    /* The size of the header, and the unit of every section: the largest page size in use. */
    FORMAT_BLOCK_BYTES = 65536,
    FORMAT_MAX_SECTIONS = 128,
    FORMAT_MAX_LEDGERS = 200,
    FORMAT_MAX_GAPS = 16,
    FORMAT_GAP_BYTES = 256,
    FORMAT_DEVICE_BYTES = 32,
    FORMAT_UUID_BYTES = 16,
    FORMAT_MAX_RANK = 64,
    FORMAT_MAX_STRING_BYTES = 4072,
    FORMAT_MAX_FRAMES = 256,
    FORMAT_NODE_UNIT = 8,
};

typedef _Atomic uint32_t format_u32;
typedef _Atomic uint64_t format_u64;

/* Sections of one type form one array, in directory order. Readers skip unknown types. */
enum format_section_type {
    FORMAT_SECTION_SLOTS = 1,
    FORMAT_SECTION_NODES = 2,
    FORMAT_SECTION_OBSERVER = 3,
};

struct format_section {
    uint32_t type;
    uint32_t reserved;
    uint64_t offset;
    uint64_t bytes;
};

/* A node's offset in the joined node sections, in FORMAT_NODE_UNITs. 0 refers to nothing. */
typedef uint32_t format_ref;

enum format_node_kind {
    FORMAT_NODE_FREE = 0,
    /* Payload: bytes, usually UTF-8, with no terminator. */
    FORMAT_NODE_STRING = 1,
    /* Refs: caller, file, function. Payload: the line, as uint32; 0 when unknown. */
    FORMAT_NODE_SOURCE_FRAME = 2,
    /* Refs: caller, object's path, build id. Payload: the return address less the load bias. */
    FORMAT_NODE_NATIVE_FRAME = 3,
    /* Refs: innermost frame, module path. */
    FORMAT_NODE_SITE = 4,
    /* Refs: dtype. Payload: the dimensions, as int64. */
    FORMAT_NODE_SHAPE = 5,
    /* Refs: dtype. The shape is unknown. */
    FORMAT_NODE_DTYPE = 6,
};

enum { FORMAT_NODE_REFS = 3 };
enum { FORMAT_FRAME_CALLER = 0, FORMAT_FRAME_FILE = 1, FORMAT_FRAME_FUNCTION = 2 };
enum { FORMAT_FRAME_OBJECT = 1, FORMAT_FRAME_BUILD_ID = 2 };
enum { FORMAT_SITE_FRAME = 0, FORMAT_SITE_MODULE = 1 };
enum { FORMAT_SHAPE_DTYPE = 0 };

struct format_node {
    uint8_t kind;
    uint8_t writer_size_class;
    uint8_t writer_marked;
    uint8_t reserved;
    uint32_t payload_bytes;
    format_ref writer_next;
    format_ref refs[FORMAT_NODE_REFS];
    unsigned char payload[];
};

enum format_role {
    FORMAT_ROLE_UNKNOWN = 0,
    FORMAT_ROLE_PARAMETER = 1,
    FORMAT_ROLE_GRADIENT = 2,
    FORMAT_ROLE_OPTIMIZER_STATE = 3,
    FORMAT_ROLE_SAVED_FOR_BACKWARD = 4,
    FORMAT_ROLE_BUFFER = 5,
    FORMAT_ROLE_TEMPORARY = 6,
};

enum format_slot_flag {
    /* The pages belong to a file or to shared memory, so they are not anonymous memory. */
    FORMAT_SLOT_FILE_BACKED = 1,
    FORMAT_SLOT_SHARED = 2,
    /* Made on a thread with no stack of the user's; the site is that of the latest one with. */
    FORMAT_SLOT_BORROWED_SITE = 4,
    /* A CPU array in the memory of a `host` one. Only a window keeps this up to date. */
    FORMAT_SLOT_WRAPS_HOST_ARRAY = 8,
    /* A mapping of shared memory whose pages all existed before it did. No two hold one page. */
    FORMAT_SLOT_FILLED = 16,
    /* `bytes` is what was asked for, and `padding` comes on top of it. */
    FORMAT_SLOT_PADDED_BEYOND = 64,
    /* A page of a segment that can grow: a block may run on into the row at the next address. */
    FORMAT_SLOT_JOINS = 128,
};

/* One buffer, in one cache line. `address` and what follows `bytes` may change, one store each. */
struct format_slot {
    format_u64 born;
    format_u64 died;
    uint64_t address;
    uint64_t bytes;
    format_ref site;
    format_ref shape;     /* a SHAPE or DTYPE node */
    format_ref label;     /* a STRING: a parameter's name, a mapped file's path, a WebGPU label */
    format_ref operation; /* a STRING: the operator or compiled function that made it */
    uint32_t padding;     /* how much of `bytes` the allocator added by rounding up */
    uint8_t ledger;
    uint8_t role;
    uint8_t flags;
    uint8_t writer_state; /* for the hook that made the slot */
    uint64_t writer_next;
};

/* The first five equal enum memtally_kind. */
enum format_kind {
    FORMAT_KIND_ARRAY = 0,
    FORMAT_KIND_HEAP = 1,
    FORMAT_KIND_MAPPING = 2,
    FORMAT_KIND_POOL = 3,
    FORMAT_KIND_DRIVER = 4,
    FORMAT_KIND_MAPPED_FILE = 5,
};

struct format_totals {
    format_u64 event;
    uint64_t live_bytes;
    uint64_t live_count;
    uint64_t allocations;
};

struct format_peak {
    format_u64 event;
    uint64_t bytes;
};

/* What the runtime's own allocator says of itself. Each is FORMAT_UNKNOWN until it is told. */
struct format_pool {
    uint64_t in_use_bytes;
    uint64_t reserved_bytes;
    uint64_t peak_reserved_bytes;
    uint64_t limit_bytes;
    uint64_t largest_free_bytes;
};

/* The buffers of one kind on one device. */
struct format_ledger {
    struct format_totals totals[2];
    struct format_peak peak[2];
    uint64_t largest_bytes;
    uint64_t failures;
    struct format_pool pool;
    uint32_t kind;
    uint32_t reserved_word;
    char device[FORMAT_DEVICE_BYTES];
    /* The totals at FORMAT_MARK_EXIT, which the slots cannot give if the record has spilled. */
    uint64_t exit_bytes;
    uint64_t exit_count;
    /* In a GPU's DRIVER ledger, its UUID; else zeros. There, `pool` is all of it at a failure. */
    uint8_t uuid[FORMAT_UUID_BYTES];
    uint64_t reserved[4];
};

/* Moments at which every ledger can be listed. */
enum format_mark_kind {
    /* The most array bytes, over all devices but `host`. */
    FORMAT_MARK_ARRAY_PEAK = 0,
    /* The most bytes in heap blocks, anonymous mappings and `host` arrays. */
    FORMAT_MARK_BLOCK_PEAK = 1,
    FORMAT_MARK_FAILURE = 2,
    /* The program has finished, and its runtime is about to free everything. */
    FORMAT_MARK_EXIT = 3,
    FORMAT_MARK_COUNT = 4,
    FORMAT_MAX_MARKS = 8,
};

/* Each is FORMAT_UNKNOWN where the system does not say. */
struct format_resident {
    uint64_t anonymous_bytes;
    uint64_t file_bytes;
    uint64_t shared_bytes;
    uint64_t peak_bytes;
};

/* Peaks fill in `event` and `bytes` alone. An event of 0 means that it has not happened. */
struct format_mark {
    format_u64 event;
    uint64_t bytes; /* the peak, or the size of the failed request */
    uint64_t monotonic_ns;
    format_ref site;
    format_ref shape;
    uint32_t ledger;
    uint32_t limit_kind; /* enum os_limit_kind; 0 if the process had no limit of its own */
    struct format_resident resident;
    struct format_pool pool; /* the ledger's, at a failure */
    /* At a failure, the tightest of the limits that are set on this process alone. */
    uint64_t limit_bytes;
    uint64_t remaining_bytes;
};

/* Text fields end in a zero byte. */
struct format_identity {
    uint32_t pid;
    uint32_t parent_pid;
    uint64_t pid_namespace;
    uint64_t start_ticks; /* field 22 of /proc/PID/stat: with the pid, names one process */
    uint64_t wall_ns;     /* when the record was opened, since the Unix epoch */
    uint64_t monotonic_ns;
    char boot_id[40];
    char host[80];
    char title[128]; /* the program or script's name, without arguments */
    char directory[960];
    char device_class[64];
};

enum format_state {
    FORMAT_STATE_OPEN = 0,
    /* The process reached exit() or memtally_stop(). */
    FORMAT_STATE_CLOSED = 1,
};

enum format_header_flag {
    FORMAT_WATCHES_HEAP = 1,
    /* Forked without exec: what it inherited is in its parent's record, not in this one. */
    FORMAT_FORKED = 2,
    /* The file could not grow. Totals are exact, but some slots and nodes are missing. */
    FORMAT_SPILLED = 4,
    /* The program ended with an exception that was not about memory. */
    FORMAT_UNRELATED_ERROR = 8,
    /* Python finished with no uncaught exception, so the program handled any failure. */
    FORMAT_NO_UNCAUGHT_ERROR = 16,
    /* Set after its end, by the later process that took its events into its own queue. */
    FORMAT_TAKEN_OVER = 32,
    /*
     * A copy of the record that the npm package keeps in wasm, which no writer holds open. It adds
     * to any other record of the same process, and does not replace it as one after exec would.
     */
    FORMAT_GUEST = 256,
};

/* The unit of the header's counts of pages, whatever the machine's is. */
enum { FORMAT_PAGE_BYTES = 4096 };

struct format_header {
    char magic[8];
    uint32_t version;
    format_u32 state;
    format_u64 commit;
    format_u32 flags;
    format_u32 section_count;
    format_u32 ledger_count;
    format_u32 gap_count;
    format_u64 collections;
    /* The latest event at which a gradient was accumulated, or 0. */
    uint64_t backward_event;
    /* For the supervisor: the live mappings with FORMAT_SLOT_SHARED, and those that are FILLED. */
    uint32_t shared_pages;
    uint32_t filled_shared_pages;
    struct format_ledger ledgers[FORMAT_MAX_LEDGERS];
    struct format_mark marks[FORMAT_MAX_MARKS][2];
    struct format_identity identity;
    struct format_section sections[FORMAT_MAX_SECTIONS];
    char gaps[FORMAT_MAX_GAPS][FORMAT_GAP_BYTES]; /* one sentence each */
};

/* Whether a device's arrays are in the host's memory, which those of `host` may share. */
static inline bool format_is_cpu(const char *device)
{
    return strcmp(device, "cpu") == 0 || strncmp(device, "cpu:", 4) == 0;
}

/* The C API takes any number as an address, and the lowest cannot be real ones. */
static inline bool format_is_real_range(uint64_t address, uint64_t bytes)
{
    return address >= 65536 && address + bytes > address;
}

_Static_assert(sizeof(struct format_node) == 24, "the format is fixed");
_Static_assert(sizeof(struct format_slot) == 64, "the format is fixed");
_Static_assert(sizeof(struct format_ledger) == 256, "the format is fixed");
_Static_assert(offsetof(struct format_header, ledgers) == 64, "the format is fixed");
_Static_assert(sizeof(struct format_mark) == 128, "the format is fixed");
_Static_assert(sizeof(struct format_header) == 61792, "the format is fixed");

#endif
