/*
 * The record's writer. Apart from record_open, every function needs the record's lock.
 *
 * A format_ref or slot pointer is good only while the lock is held, unless a live slot, a mark or
 * a registered root holds it. Nothing here calls malloc, and nothing changes errno.
 */
#ifndef MEMTALLY_RECORD_H
#define MEMTALLY_RECORD_H

#include <stdbool.h>
#include <stddef.h>

#include "os/os.h"
#include "record/format.h"
#include "record/lock.h"
#include "record/ranges.h"
#include "support/hash.h"
#include "text/text.h"

/* A hot entry point is compiled as one piece, less the rare paths that it calls. */
#define RECORD_HOT __attribute__((flatten, hot))
#define RECORD_RARE __attribute__((noinline, cold))
/* Keeps what each allocation reads in one page, since a runtime's own work empties the TLB. */
#ifdef __ELF__
#define RECORD_HOT_DATA __attribute__((section(".data.memtally_hot")))
#else
#define RECORD_HOT_DATA
#endif
#define RECORD_LIKELY(condition) __builtin_expect(!!(condition), 1)

enum {
    RECORD_NODE_SEGMENTS = 16,
    RECORD_NODE_SIZE_CLASSES = 8,
    RECORD_MAX_SEGMENTS = FORMAT_MAX_SECTIONS,
};

/* A mark, or a ledger's peak, with the dead slots that it keeps from being reused. */
struct record_keeper {
    uint64_t event;
    uint64_t bytes;
    struct format_slot *kept;
    unsigned copy;
};

/* The running total behind a peak mark. */
struct record_sum {
    _Atomic uint64_t bytes;
    /* The most bytes since record_take_high_water. */
    uint64_t high_water;
};

/* A stretch of time with a peak of its own, over all arrays. The file knows nothing of it. */
struct record_window {
    bool open;
    uint64_t start_event;
    uint64_t start_bytes;
    struct record_keeper peak;
    /* Where `host` arrays are, with their ledger. One that has ended stays until it is in the way.
     */
    struct ranges host_arrays;
    /* In the live slots that have FORMAT_SLOT_WRAPS_HOST_ARRAY. */
    uint64_t wrapping_bytes;
};

enum record_sum_kind {
    RECORD_SUM_ARRAYS = FORMAT_MARK_ARRAY_PEAK,
    RECORD_SUM_BLOCKS = FORMAT_MARK_BLOCK_PEAK,
    RECORD_SUM_NONE,
};

struct record_ledger {
    uint64_t live_bytes;
    uint64_t live_count;
    uint64_t allocations;
    /* A larger buffer takes the slow path. It is 0 while a window is open. */
    uint64_t largest_bytes;
    /* The copy that was written last, and the sum of kind `sum`. */
    struct format_totals *totals;
    struct record_sum *running_sum;
    enum record_sum_kind sum;
    struct record_keeper peak;
} __attribute__((aligned(128)));

/* Live slots by ledger and address, chained through writer_next. */
struct record_index {
    struct format_slot **buckets;
    unsigned shift;
    size_t count;
    size_t grow_at;
};

struct record_memo_entry {
    uint64_t key;
    format_ref ref;
    /* Where record_recall_in_sequence looked next, the last time that it looked here. */
    uint32_t follower;
};

/* Remembers which node a caller's hash stood for. It may forget at any time. */
struct record_memo {
    struct record_memo_entry *entries;
    unsigned shift;
    uint32_t latest;
    size_t count;
};

struct record_nodes {
    unsigned char *segments[RECORD_NODE_SEGMENTS];
    unsigned segment_count;
    format_ref next_unused;
    format_ref free[RECORD_NODE_SIZE_CLASSES];
    format_ref *buckets;
    size_t bucket_count;
    size_t count;
    size_t used_bytes;
    size_t collect_at_bytes;
};

struct record_segment {
    void *memory;
    size_t bytes;
    enum format_section_type type;
};

/* All zeros is a closed record. */
struct record {
    struct lock lock;
    struct format_header *header;
    uint64_t commit;
    /* The latest of all marks and peaks: a slot born after it is seen by none. */
    uint64_t newest_mark;
    struct format_slot *free_slots;
    struct format_slot *unused_slots;
    struct format_slot *unused_slots_end;
    struct record_index index;
    struct record_memo memo;
    struct record_sum sums[RECORD_SUM_NONE + 1];
    struct record_keeper marks[FORMAT_MARK_COUNT];
    /* The observer's state. It lives in an OBSERVER section, so it goes when the record does. */
    struct observer *observer;
    unsigned ledger_count;
    struct record_ledger ledgers[FORMAT_MAX_LEDGERS];
    struct record_nodes nodes;
    size_t slot_bytes;
    uint64_t file_bytes;
    bool on_disk;
    bool spilled;
    unsigned segment_count;
    struct record_segment segments[RECORD_MAX_SEGMENTS];
    struct os_file file;
    struct record_window window;
};

/* ---- storage.c ---- */

/*
 * Opens a zeroed record: in a new file at `path`, or in memory if that is NULL. Returns 0 or an
 * errno value; after a failure the record is still closed.
 */
int record_open(struct record *record, const char *path, const struct format_identity *identity);
/* Releases everything, and leaves the record zeroed but for its lock. */
void record_close(struct record *record);
/*
 * Adds a zeroed section of `bytes`, a multiple of FORMAT_BLOCK_BYTES. If the file cannot grow,
 * the memory is private and the record says so. Returns NULL when there is no memory either.
 */
void *record_add_section(struct record *record, enum format_section_type type, size_t bytes);
/* Copies the record as a file would hold it, if it fits. Returns its size. */
size_t record_copy(const struct record *record, void *buffer, size_t size);
void record_set_flag(struct record *record, enum format_header_flag flag);
/* Notes one sentence on what is missing. Repeats are dropped. */
void record_note_gap(struct record *record, const char *sentence);
/* Private memory for the writer's tables. Notes a gap and returns NULL when there is none. */
void *record_allocate(struct record *record, size_t bytes);
void record_release(void *memory, size_t bytes);

/* ---- ledger.c ---- */

/* The caller keeps the count below FORMAT_MAX_LEDGERS. Returns the new ledger's number. */
unsigned record_add_ledger(struct record *record, const char *device, enum format_kind kind);

/* What a new slot starts with. */
struct record_buffer {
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
    uint8_t writer_state;
};

/* Ends any buffer at the same address. Returns NULL, with a gap noted, when out of memory. */
struct format_slot *record_track(struct record *record, const struct record_buffer *buffer);
/* Returns the ended slot, whose fields can be read until the next event, or NULL. */
const struct format_slot *record_untrack(struct record *record, unsigned ledger, uint64_t address);
/* Ends `old` and starts `buffer`, in the same ledger, as one event. */
struct format_slot *record_replace(struct record *record, struct format_slot *old,
                                   const struct record_buffer *buffer);
/* Gives a live slot another address with no event, so that marks keep seeing the same slot. */
void record_move(struct record *record, struct format_slot *slot, uint64_t address);
struct format_slot *record_find(const struct record *record, unsigned ledger, uint64_t address);
/* A live slot's fields, to change and pass to record_replace. */
struct record_buffer record_buffer_of(const struct format_slot *slot);
/* Figures that are FORMAT_UNKNOWN in `pool` become unknown. The peak is worked out here. */
void record_set_pool(struct record *record, unsigned ledger, const struct format_pool *pool);
/* Returns a sum's most bytes since the last call, and starts again from the present figure. */
uint64_t record_take_high_water(struct record *record, enum record_sum_kind kind);

/* Sets a late field of a slot, so that a reader sees the node whole or not at all. */
static inline void record_publish(format_ref *field, format_ref ref)
{
    atomic_store_explicit((format_u32 *)field, ref, memory_order_release);
}

/* ---- marks.c ---- */

/* `request->bytes` may be FORMAT_UNKNOWN. Its ledger, site and shape are kept. */
void record_mark_failure(struct record *record, const struct record_buffer *request);
/* Only the first call counts. */
void record_mark_exit(struct record *record);

/* ---- window.c ---- */

/* Replaces any window that is open. */
void record_open_window(struct record *record);
void record_close_window(struct record *record);
/* Whether a slot that counts began in the window, and is alive now or else was at its peak. */
bool record_window_holds(const struct record *record, const struct format_slot *slot, bool at_peak);

/* ---- slots.c ---- */

/* Visits every slot that is alive, or that a mark keeps if `with_kept`. */
void record_each_slot(const struct record *record, bool with_kept,
                      void (*visit)(struct format_slot *slot, void *context), void *context);

/* ---- nodes.c: each returns the one node with that content, or 0 when out of memory ---- */

/*
 * Reclaims unused nodes if enough have piled up. Call it before making nodes, while holding no
 * refs: it invalidates them all, and empties the memo.
 */
void record_tidy_nodes(struct record *record);
/* NULL gives 0. */
format_ref record_string(struct record *record, const char *text);
format_ref record_bytes(struct record *record, const void *bytes, size_t length);
format_ref record_source_frame(struct record *record, format_ref caller, format_ref file,
                               format_ref function, uint32_t line);
format_ref record_native_frame(struct record *record, format_ref caller, format_ref object,
                               format_ref build_id, uint64_t offset);
format_ref record_site(struct record *record, format_ref frame, format_ref module);
/* NULL `dimensions` means that the shape is unknown. */
format_ref record_shape(struct record *record, format_ref dtype, const int64_t *dimensions,
                        size_t rank);
/* NULL for 0. */
const struct format_node *record_node(const struct record *record, format_ref ref);

/* ---- owner.c ---- */

/* A site's innermost source frame among those of its highest `owner`, or 0. */
format_ref record_best_frame(const struct record *record, format_ref site, enum text_owner *owner);

/* ---- memo.c ---- */

format_ref record_recall_past_collision(const struct record *record, uint64_t key);

/* The node remembered for `key`, or 0. */
static inline format_ref record_recall(const struct record *record, uint64_t key)
{
    const struct record_memo_entry *entry = &record->memo.entries[key >> record->memo.shift];
    return RECORD_LIKELY(entry->key == key) ? entry->ref
                                            : record_recall_past_collision(record, key);
}

/*
 * The same, for keys that come round in the same order, as a model's lines do. Its weights push the
 * memo out of the cache on every pass, so the entry that will be wanted next is fetched meanwhile.
 */
static inline format_ref record_recall_in_sequence(struct record *record, uint64_t key)
{
    struct record_memo *memo = &record->memo;
    uint32_t place = (uint32_t)(key >> memo->shift);
    __builtin_prefetch(&memo->entries[memo->entries[place].follower]);
    memo->entries[memo->latest].follower = place;
    memo->latest = place;
    return record_recall(record, key);
}

void record_remember(struct record *record, uint64_t key, format_ref ref);

#endif
