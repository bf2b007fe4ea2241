/*
 * memtally: memory accounting that survives a kill.
 *
 * Tell memtally about each buffer as it comes and goes. It keeps a table of those that are alive,
 * in a mapped file that `memtally report` can read at any time, also after SIGKILL.
 *
 * A process has one record. Every function is thread-safe, leaves errno alone, and never aborts
 * or prints. None may be called from a signal handler. After fork, the child starts an empty
 * record of its own; ledger ids stay valid.
 *
 * Limits: 200 ledgers, device names of 31 bytes, 64 dimensions, and 2^62 bytes in a buffer or a
 * ledger. The innermost 256 frames of a stack and the first 4,072 bytes of a name are kept.
 *
 * Structs with a `struct_size` may grow at the end. Set it to sizeof the struct.
 */
#ifndef MEMTALLY_H
#define MEMTALLY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define MEMTALLY_VERSION "0.1.0"

/* Stands for a figure that is not known. */
#define MEMTALLY_UNKNOWN (-1)

/* Functions that can fail return one of these, all negative. */
enum memtally_error {
    MEMTALLY_OK = 0,
    MEMTALLY_ERROR_NOT_STARTED = -2,
    MEMTALLY_ERROR_ARGUMENT = -3,
    MEMTALLY_ERROR_NOT_TRACKED = -4,
    MEMTALLY_ERROR_NO_DEVICE = -5,
    MEMTALLY_ERROR_LIMIT = -6,
    MEMTALLY_ERROR_NO_MEMORY = -7,
    MEMTALLY_ERROR_FILE = -8,
};

/* A sentence for an error code. The string is static. */
const char *memtally_error_text(int error);

/* ---- Starting and stopping ---- */

struct memtally_options {
    size_t struct_size;
    /* Where runs are kept. NULL means $MEMTALLY_DIR, or else $XDG_STATE_HOME/memtally. */
    const char *directory;
    /* Nonzero keeps the record in memory alone, and touches no file. */
    int in_memory;
};

/*
 * Starts recording; NULL selects the defaults. Does nothing if recording has started, as it has
 * under `memtally run`. After MEMTALLY_ERROR_FILE everything works, but in memory alone, and
 * memtally_gap() gives the cause.
 */
int memtally_start(const struct memtally_options *options);

/* Marks the record as cleanly ended and releases it. A normal exit marks it too. */
void memtally_stop(void);

/*
 * Copies the path of this process's run, which `memtally report` accepts, as snprintf would.
 * Returns its length, which is 0 for a record in memory.
 */
int memtally_run_path(char *buffer, size_t size);

/* ---- Telling memtally what happens ---- */

/* The layers nest: a pool holds arrays, and the driver holds pools. They are never added up. */
enum memtally_kind {
    MEMTALLY_ARRAY = 0,
    MEMTALLY_HEAP = 1,
    MEMTALLY_MAPPING = 2,
    MEMTALLY_POOL = 3,
    MEMTALLY_DRIVER = 4,
};

/*
 * Returns the id (0 or more) of the ledger for one kind of buffer on a device such as "cpu" or
 * "cuda:0". The same arguments give the same id until memtally_stop().
 */
int memtally_ledger(const char *device, enum memtally_kind kind);

struct memtally_frame {
    const char *file;
    const char *function;
    uint32_t line;
};

/* What a buffer is and where it came from. Leave what is unknown NULL. Strings are copied. */
struct memtally_description {
    size_t struct_size;
    const char *dtype;    /* as NumPy spells it: "float32", "bfloat16" */
    const int64_t *shape; /* for a scalar, any pointer but NULL */
    size_t rank;
    const char *label;
    const struct memtally_frame *frames; /* innermost first */
    size_t frame_count;
    const char *module; /* the part of the model, such as "blocks.3.mlp" */
};

/*
 * Records a new buffer. `address` is any number that names it within the ledger; a buffer that
 * is already there is taken to have been freed. `description` may be NULL.
 */
int memtally_track(int ledger, uint64_t address, uint64_t bytes,
                   const struct memtally_description *description);

/* Records that a buffer is gone. Call it before the memory can be handed out again. */
int memtally_untrack(int ledger, uint64_t address);

/*
 * Moves a buffer or changes its size, in one step. It keeps its origin and dtype, and loses its
 * shape if the size differs.
 */
int memtally_resize(int ledger, uint64_t address, uint64_t new_address, uint64_t new_bytes);

/* Replaces those parts of a buffer's description that are not NULL: type, label or origin. */
int memtally_describe(int ledger, uint64_t address, const struct memtally_description *description);

/* What a runtime's allocator knows of itself. Set the rest to MEMTALLY_UNKNOWN. */
struct memtally_pool {
    size_t struct_size;
    int64_t in_use_bytes;
    int64_t reserved_bytes;
    int64_t limit_bytes;
    int64_t largest_free_bytes;
};

int memtally_report_pool(int ledger, const struct memtally_pool *pool);

/*
 * Records a failed allocation, and keeps the list of what is alive now until the next failure.
 * `bytes` may be MEMTALLY_UNKNOWN and `description` NULL.
 */
int memtally_report_failure(int ledger, int64_t bytes,
                            const struct memtally_description *description);

/* Says, in one sentence, that something is not being counted. Reports show it. */
int memtally_report_gap(const char *sentence);

/* ---- Asking ---- */

/* In these, a NULL device means all devices but "host". They count arrays alone. */

/* Each returns bytes, or an error. They take constant time. */
int64_t memtally_live_bytes(const char *device);
int64_t memtally_peak_bytes(const char *device);

/* The names are PJRT's. What is not known is MEMTALLY_UNKNOWN. */
struct memtally_stats {
    size_t struct_size;
    int64_t bytes_in_use;
    int64_t peak_bytes_in_use;
    int64_t num_allocs;
    int64_t largest_alloc_size;
    int64_t bytes_limit;
    int64_t largest_free_block_bytes;
    int64_t pool_bytes;
    int64_t peak_pool_bytes;
    /* Beyond PJRT: the number of live arrays, and what the runtime's allocator calls in use. */
    int64_t live_count;
    int64_t pool_bytes_in_use;
};

int memtally_memory_stats(const char *device, struct memtally_stats *stats);

/* One live array. Whatever is unknown is NULL, or 0 for the line. */
struct memtally_array {
    uint64_t bytes;
    uint64_t address;
    const char *device;
    const char *dtype;
    const int64_t *shape;
    size_t rank;
    const char *label;
    const char *module;
    /* The innermost frame outside installed packages and the standard library. */
    const char *file;
    uint32_t line;
};

typedef struct memtally_list memtally_list;

/* Lists the `count` largest live arrays, largest first. Free the list when done. */
int memtally_largest(const char *device, size_t count, memtally_list **list);

/* The array at `index`, or NULL past the end. It lasts as long as the list. */
const struct memtally_array *memtally_list_get(const memtally_list *list, size_t index);

/* The list as a table for people, with control characters escaped. It lasts as long as the list. */
const char *memtally_list_text(memtally_list *list);

void memtally_list_free(memtally_list *list);

/*
 * Copies the sentence at `index` that says what is not being counted, as snprintf would. Returns
 * its length, which is 0 past the last one. With none, the figures are complete.
 */
int memtally_gap(size_t index, char *buffer, size_t size);

/*
 * Copies the record, as `memtally report` reads it, if it fits in `size` bytes. Returns the size
 * that it needs, or an error. This is how a record in memory is saved.
 */
int64_t memtally_copy_record(void *buffer, size_t size);

/* ---- In libmemtally-capture only ---- */

/*
 * Does what memtally_start(NULL) does, and hooks the supported runtimes, whether they are loaded
 * yet or not. In a Python process, call it with the GIL held.
 */
int memtally_capture_start(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
