/*
 * The way from a buffer to its memory. The fields move between versions, so they are looked for in
 * the program's first buffer, with reads that cannot fault.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "capture/jax/jax.h"

/* How many words of each object are searched. */
enum { BUFFER_FIELDS = 64, HOLDER_FIELDS = 2, RAW_BASES = 2, RAW_FIELDS = 6 };
enum { FUTURE_ALIGNMENT = 64, MOST_ATTEMPTS = 8 };

/* Word offsets: of the holder in a buffer, the raw buffer in that, and the future in that. */
static size_t holder_field;
static size_t raw_field;
static size_t future_field;
/* The holder may point at a base class, this many words into the raw buffer. */
static size_t raw_shift;
static _Atomic bool is_known;
static _Atomic unsigned attempts;

/* The word at an index, or 0. The kernel does the reading, on its way into a pipe. */
static uintptr_t peek(const int *pipe_ends, uintptr_t address, size_t index)
{
    uintptr_t word = 0;
    bool is_readable = write(pipe_ends[1], (const uintptr_t *)address + index, sizeof word) > 0;
    return is_readable && read(pipe_ends[0], &word, sizeof word) == sizeof word ? word : 0;
}

static bool is_future(const int *pipe_ends, uintptr_t address)
{
    struct object library;
    if (address % FUTURE_ALIGNMENT || objects_find((const void *)address, &library)) {
        return false;
    }
    /* Other objects start with a pointer; a future starts with a small count. */
    uint32_t references = (uint32_t)peek(pipe_ends, address, 0);
    return references > 0 && references <= UINT16_MAX;
}

static bool search_raw(const int *pipe_ends, uintptr_t pointer)
{
    for (size_t shift = 0; shift < RAW_BASES; shift++) {
        uintptr_t raw = pointer - shift * sizeof raw;
        bool is_raw = peek(pipe_ends, raw, 0) == (uintptr_t)jax_classes.tables[JAX_RAW_BUFFER];
        for (size_t field = 1; is_raw && field < RAW_FIELDS; field++) {
            if (is_future(pipe_ends, peek(pipe_ends, raw, field))) {
                raw_shift = shift;
                future_field = field;
                return true;
            }
        }
    }
    return false;
}

/* The holder follows the memory space. Without that check, a stale pointer could pass for it. */
static bool search(const int *pipe_ends, const struct jax_object *buffer)
{
    uintptr_t space = JAX_REAL(uintptr_t, JAX_BUFFER_MEMORY_SPACE, const void *)(buffer);
    for (size_t field = 2; field < BUFFER_FIELDS; field++) {
        bool follows_space = peek(pipe_ends, (uintptr_t)buffer, field - 1) == space;
        uintptr_t holder = follows_space ? peek(pipe_ends, (uintptr_t)buffer, field) : 0;
        for (size_t at = 0; holder && at < HOLDER_FIELDS; at++) {
            if (search_raw(pipe_ends, peek(pipe_ends, holder, at))) {
                holder_field = field;
                raw_field = at;
                return true;
            }
        }
    }
    return false;
}

static RECORD_RARE bool learn_layout(const struct jax_object *buffer)
{
    int saved_errno = errno;
    int pipe_ends[2];
    if (attempts++ < MOST_ATTEMPTS && pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK) == 0) {
        if (search(pipe_ends, buffer)) {
            is_known = true;
        }
        close(pipe_ends[0]);
        close(pipe_ends[1]);
    }
    if (!is_known) {
        jax_note_gap("some or all of its arrays on CPU devices are not counted");
    }
    errno = saved_errno;
    return is_known;
}

bool jax_parts_of(const struct jax_object *buffer, struct jax_object **raw,
                  struct jax_future **future)
{
    if (!is_known && !learn_layout(buffer)) {
        return false;
    }
    struct jax_object *const *holder = ((struct jax_object *const *const *)buffer)[holder_field];
    *raw = holder && holder[raw_field] ? holder[raw_field] - raw_shift : NULL;
    bool is_cpu = *raw && (*raw)->methods[-1] == jax_classes.tables[JAX_RAW_BUFFER][-1];
    *future = is_cpu ? ((struct jax_future **)*raw)[future_field] : NULL;
    return *future;
}
