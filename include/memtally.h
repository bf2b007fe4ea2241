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
 * Loaded models and open spans number 130,000 at most, together.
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
    MEMTALLY_ERROR_NO_SPAN = -9,
    MEMTALLY_ERROR_SETTING = -10,
    MEMTALLY_ERROR_NO_RUN = -11,
    MEMTALLY_ERROR_WRITE = -12,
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
 * A window measures one stretch of a program, such as a test, and unlike a span can list what it
 * made. It covers the arrays on every device, "host" too, less any "cpu" array that lies within a
 * "host" one. A process has one at a time, so this replaces any that is open. Tracking is slower
 * meanwhile.
 */
int memtally_window_begin(void);

struct memtally_window {
    size_t struct_size;
    /* The most that array bytes rose above the start. */
    int64_t peak_bytes;
    /* In arrays that were made in the window and are still alive. */
    int64_t left_bytes;
    /* The largest arrays made in the window that were alive then. Free both lists when done. */
    memtally_list *at_peak;
    memtally_list *left;
};

/* Ends the window, and lists `count` arrays at most. With none open: MEMTALLY_ERROR_NO_SPAN. */
int memtally_window_end(size_t count, struct memtally_window *window);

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

struct memtally_limit {
    size_t struct_size;
    int64_t remaining_bytes;
    int64_t limit_bytes;
    /* "machine", "cgroup_v1", "cgroup_v2", "address_space", "data", "commit", "app", "gpu" or
     * "unknown" */
    char kind[16];
    /* Where it is set, such as "/sys/fs/cgroup/job/memory.max" or "ulimit -v". */
    char where[256];
};

/*
 * The bytes left until the tightest limit, with reclaimable cache counted as free, or
 * MEMTALLY_UNKNOWN, or an error. `limit`, which may be NULL, says which one binds. It asks the
 * system each time, and needs no start.
 */
int64_t memtally_remaining_memory(struct memtally_limit *limit);

/* ---- Spans ---- */

/*
 * A span is a stretch of time with a name. While it is open it is in the record, so a report can
 * say what a process died in. When it ends, a policy decides whether to log it as an event.
 * Spans may nest, overlap, and end on another thread. Names keep their first 127 bytes.
 */

/* One load of a model. It stays valid across fork, and across a stop and a new start. */
typedef struct memtally_model memtally_model;

/* Call it before compiling. Loads of the same name share a row in reports. */
int memtally_model_open(const char *name, memtally_model **model);

/* Call it at unload. Spans that are still open can be ended afterwards. NULL is ignored. */
void memtally_model_close(memtally_model *model);

/* Each returns the new span's instance key, which is positive, or an error. */
int64_t memtally_compile_begin(memtally_model *model);
int64_t memtally_execute_begin(memtally_model *model);
/* For a phase of the program's own, such as "validation". */
int64_t memtally_span_begin(const char *name);

/* Array bytes in the whole process, relative to the span's start. */
struct memtally_span_result {
    size_t struct_size;
    int64_t peak_bytes;
    int64_t net_bytes;
};

/* Ends a span as a success. `result` may be NULL. */
int memtally_span_end(int64_t span, struct memtally_span_result *result);

/*
 * Ends a span as a failure. `type` is a short constant such as "MemoryError", and may be sent to
 * other machines; `message` is free text, and is not. Any of the pointers may be NULL.
 */
int memtally_span_fail(int64_t span, const char *type, const char *message,
                       struct memtally_span_result *result);

/*
 * Gives the figures of a model's own arena, just before a compile or an execution ends. Reports
 * name the execution that grew it most.
 */
int memtally_span_report_pool(int64_t span, const struct memtally_pool *pool);

/* ---- Events ---- */

enum memtally_event_kind {
    MEMTALLY_EVENT_COMPILE = 1,
    MEMTALLY_EVENT_EXECUTE = 2,
    MEMTALLY_EVENT_PHASE = 3,
    /* The final count of a chosen load. */
    MEMTALLY_EVENT_UNLOAD = 4,
    /* How a process ended. */
    MEMTALLY_EVENT_END = 5,
    /* The queue has dropped `count` events since the last one of this kind. */
    MEMTALLY_EVENT_LOSS = 6,
};

/* Why an event was logged. A full queue lets samples go first and failures last. */
enum memtally_reason {
    MEMTALLY_NOT_LOGGED = 0,
    MEMTALLY_REASON_SAMPLED = 1,
    MEMTALLY_REASON_PRESSURE = 2,
    MEMTALLY_REASON_FINAL_COUNT = 3,
    MEMTALLY_REASON_FAILURE = 4,
    MEMTALLY_REASON_ENDING = 5,
    MEMTALLY_REASON_OVERFLOW = 6,
};

enum memtally_ending {
    MEMTALLY_ENDING_EXIT = 1,
    /* Killed or crashed. The process itself cannot know which. */
    MEMTALLY_ENDING_VANISHED = 2,
    MEMTALLY_ENDING_SIGNAL = 3,
};

enum memtally_oom {
    MEMTALLY_OOM_UNKNOWN = 0,
    MEMTALLY_OOM_NO = 1,
    MEMTALLY_OOM_LIKELY = 2,
    MEMTALLY_OOM_CONFIRMED = 3,
};

struct memtally_memory {
    int64_t remaining_bytes;
    int64_t resident_bytes;
    int64_t array_bytes;
    /* Large heap blocks, anonymous mappings and arrays on "host". */
    int64_t block_bytes;
};

/*
 * Records hold this very struct, so its size is fixed: new fields take the reserved words.
 * Unknown figures are MEMTALLY_UNKNOWN, and unknown text is empty. docs/observer.md has more.
 */
struct memtally_event {
    /* Together they name the event, however often and by whatever way it is read. */
    uint64_t process_id;
    uint64_t event_id;
    uint64_t load_id; /* random; 0 for no model */
    int64_t span;     /* the instance key; 0 for no span */
    int64_t time_ns;  /* since the Unix epoch */
    uint32_t pid;
    uint8_t kind;   /* enum memtally_event_kind */
    uint8_t reason; /* enum memtally_reason */
    uint8_t success;
    uint8_t should_log;
    /* For MEMTALLY_EVENT_END: how, whether for lack of memory, and the open span's kind or 0. */
    uint8_t ending;
    uint8_t oom;
    uint8_t open_kind;
    uint8_t reserved_bytes[5];
    /* The event stands for `weight` times `count` of its kind across a fleet. */
    int64_t weight;
    int64_t count;
    /* How many loads this one stands for; 0 unless it was chosen. */
    int64_t load_weight;
    /* This execution's number, from 1. For other kinds, how many there have been. */
    int64_t executions;
    int64_t duration_ns;
    int64_t remaining_at_load_bytes;
    struct memtally_memory before;
    struct memtally_memory after;
    /* The most that each figure rose above `before`. */
    int64_t peak_array_bytes;
    int64_t peak_block_bytes;
    int64_t peak_resident_bytes; /* known only if the process reached a new high */
    int64_t pool_in_use_bytes;
    int64_t pool_reserved_bytes;
    int64_t reserved[8];
    char name[128];
    char release[64];
    char device_class[64];
    char tags[256]; /* "key=value,key=value" */
    char error_type[96];
    char error_message[400];
};

/* Room for any event as a line of JSON. */
#define MEMTALLY_EVENT_JSON_BYTES 8192

/* Copies an event as one line of JSON, with its newline, as snprintf would. */
int memtally_event_json(const struct memtally_event *event, char *buffer, size_t size);

/* Takes the oldest event that has not been taken or written. Returns 1, or 0 if there is none. */
int memtally_next_event(struct memtally_event *event);

/*
 * Writes the events that have not been taken or written, as JSON Lines, and returns how many.
 * This blocks, so call it off the inference thread. After MEMTALLY_ERROR_WRITE the rest are still
 * queued, and, as an exception to the rule above, errno gives the cause.
 */
int memtally_write_events(int descriptor);

/* How many events a full queue has dropped before anyone took or shipped them. */
int64_t memtally_lost_events(void);

/*
 * Says how the latest finished run of this program, in the same directory, ended. It also queues
 * the ending, the unwritten events and the final counts of each finished run that no call has yet
 * taken over. `event` may be NULL. Returns MEMTALLY_ERROR_NO_RUN if there is none.
 */
int memtally_previous_run(struct memtally_event *event);

/* ---- The observer's settings ---- */

/*
 * Sets one of these, for the rest of the process and its forks. Each can also be set in the
 * environment, as MEMTALLY_OBSERVER_SAMPLE_LOADS and so on; this call overrides that.
 *
 *   sample_loads       1000   one load in so many is chosen; 0 for none
 *   sample_executions  500    a chosen load logs every so many executions; 0 for none
 *   log_failures       1      0 or 1
 *   pressure_bytes     400MB  a span with less remaining at either edge is logged; 0 for none
 *   merge_ms           10000  for how long repeats under pressure merge into one event
 *   refresh_ms         10     how old a reading of the remaining memory may be
 *   seed                      makes the choice of loads repeatable
 *   release, device_class, tags
 *
 * On MEMTALLY_ERROR_SETTING nothing changes, and a sentence that says why is copied to `problem`,
 * which may be NULL.
 */
int memtally_configure(const char *name, const char *value, char *problem, size_t size);

/*
 * Reads the environment and reserves the observer's room in the record, which otherwise happens
 * at first use. Bad settings in the environment are ignored and noted as gaps; this call also
 * returns MEMTALLY_ERROR_SETTING for them, and copies the first sentence to `problem`.
 */
int memtally_observer_start(char *problem, size_t size);

/* Each function may be NULL. They run on the span's thread, with no lock held. */
struct memtally_observer {
    size_t struct_size;
    void *context;
    /* For every span, logged or not. At `enter`, `should_log` is what is known so far. */
    void (*enter)(const struct memtally_event *event, void *context);
    void (*exit)(const struct memtally_event *event, void *context);
    /* Replaces memtally_remaining_memory in the policy. It must not begin or end a span. */
    int64_t (*remaining_memory)(void *context);
    /* Nonzero leaves logging to `exit`: spans put nothing in the queue. */
    int replaces_queue;
};

/* Copies `observer`; NULL removes it. Calls that other threads have begun may still finish. */
int memtally_set_observer(const struct memtally_observer *observer);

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
