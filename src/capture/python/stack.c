/*
 * Reads this thread's Python stack, with no GIL. Only its own thread changes a stack, and the
 * frames keep their code alive. A stack is hashed on each use, and copied only when it is new.
 */
#include <string.h>

#include "capture/python/layout.h"
#include "capture/python/python.h"

enum { ORIGIN_SEED = 0x6F72 };
enum { SEEN_CODE_BITS = 16, REFERENCE_TAG_BITS = 3, BYTES_PER_INSTRUCTION = 2 };

/* The record's lock guards all of these once walks have started. */
RECORD_HOT_DATA static struct python_layout layout;
static _Atomic bool walking;
RECORD_HOT_DATA static uint64_t latest_key;
/* A new code object may get a dead one's address, so the seed changes when a stored one dies. */
RECORD_HOT_DATA static uint64_t seed = 0x7079;
static _Atomic uint8_t seen_code[(1 << SEEN_CODE_BITS) / 8];
static void (*real_code_dealloc)(python_object *code);

/* Spares the usual thread three calls. A capsule in its state tells us when that is freed. */
RECORD_HOT_DATA static struct {
    const void *_Atomic thread;
    const char *state;
} home;

/* Whom this thread works for, below one of its frames. Only a new stack reads it. */
static _Thread_local struct {
    const char *frame;
    uint64_t origin;
} work;

static size_t seen_bit(const python_object *code)
{
    return (uintptr_t)code * HASH_MULTIPLIER >> (64 - SEEN_CODE_BITS);
}

static void code_dealloc(python_object *code)
{
    size_t bit = seen_bit(code);
    struct record *record = seen_code[bit / 8] >> bit % 8 & 1 ? capture_lock_if_open() : NULL;
    if (record) {
        seed = hash_word(seed, 1);
        memset((void *)seen_code, 0, sizeof seen_code);
        capture_unlock(record);
    }
    real_code_dealloc(code);
}

void python_stacks_start(const struct python_layout *chosen)
{
    layout = *chosen;
    void **dealloc = &PYTHON_FIELD(void *, python.PyCode_Type, PYTHON_TYPE_DEALLOC);
    real_code_dealloc = (void (*)(python_object *))*dealloc;
    *dealloc = (void *)code_dealloc;
    walking = true;
}

void python_stacks_stop(void)
{
    walking = false;
    home.thread = NULL;
}

static void forget_home_thread(python_object *capsule)
{
    (void)capsule;
    home.thread = NULL;
}

void python_stacks_adopt_thread(void)
{
    python_object *fields = python.PyThreadState_GetDict();
    python_object *capsule = python.PyCapsule_New(&home, NULL, forget_home_thread);
    if (fields && capsule && python.PyDict_SetItemString(fields, "memtally", capsule) == 0) {
        home.state = python.PyGILState_GetThisThreadState();
        home.thread = os_thread();
    }
    python.Py_DecRef(capsule);
}

static inline const char *innermost_frame(void)
{
    const char *thread = RECORD_LIKELY(home.thread == os_thread()) ? home.state
                         : walking ? python.PyGILState_GetThisThreadState()
                                   : NULL;
    const char *frame =
        RECORD_LIKELY(thread) ? PYTHON_FIELD(const char *, thread, layout.thread_frame) : NULL;
    if (RECORD_LIKELY(frame) && layout.c_frame_frame != PYTHON_NO_FIELD) {
        frame = PYTHON_FIELD(const char *, frame, layout.c_frame_frame);
    }
    return frame;
}

static inline const char *caller_of(const char *frame)
{
    return PYTHON_FIELD(const char *, frame, layout.frame_previous);
}

static inline python_object *code_of(const char *frame)
{
    uintptr_t reference = PYTHON_FIELD(uintptr_t, frame, layout.frame_code);
    return (python_object *)(reference & ~(uintptr_t)REFERENCE_TAG_BITS);
}

static inline uint64_t hash_stack(const char *frame)
{
    const char *boundary = capture_thread.scope.outer_frame;
    uint64_t key = 0;
    unsigned left = FORMAT_MAX_FRAMES;
    if (RECORD_LIKELY(layout.code_instructions != PYTHON_NO_FIELD)) {
        for (; frame != boundary && frame && left--; frame = caller_of(frame)) {
            key = hash_word(key, PYTHON_FIELD(uintptr_t, frame, layout.frame_instruction));
        }
    } else {
        for (; frame != boundary && frame && left--; frame = caller_of(frame)) {
            uint64_t index = PYTHON_FIELD(uint32_t, frame, layout.frame_instruction);
            key = hash_word(key, (uintptr_t)code_of(frame) ^ (index << 48 | index >> 16));
        }
    }
    return frame == boundary ? key + capture_thread.scope.outer_key : key;
}

void python_enter_scope(const char *name, uint64_t name_key)
{
    const char *frame = innermost_frame();
    capture_thread.scope =
        (struct capture_scope){name, frame, hash_word(hash_stack(frame), name_key)};
}

void python_work_for(uint64_t origin)
{
    /* Nothing is put back afterwards, since greenlets on one thread may end in any order. */
    capture_thread.scope = (struct capture_scope){0};
    work.origin = origin;
    work.frame = origin ? innermost_frame() : NULL;
    if (origin) {
        python_enter_scope(NULL, origin);
    }
}

/* Lone surrogates stand for the stray bytes of a file name, and become those bytes again. */
static size_t encode_utf8(uint32_t code, unsigned char *out)
{
    if (code < 0x80 || (code >= 0xDC80 && code <= 0xDCFF)) {
        *out = (unsigned char)code;
        return 1;
    }
    size_t length = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t at = length; --at; code >>= 6) {
        out[at] = 0x80 | (code & 0x3F);
    }
    *out = (unsigned char)(0xF00U >> length | code);
    return length;
}

/* Python's own encoder allocates, and needs the GIL. */
static format_ref store_string(struct record *record, const python_object *string)
{
    static unsigned char encoded[FORMAT_MAX_STRING_BYTES];
    size_t length = PYTHON_FIELD(size_t, string, PYTHON_STRING_LENGTH);
    uint8_t state = PYTHON_FIELD(uint8_t, string, PYTHON_STRING_STATE);
    size_t width = state >> 2 & 7;
    bool is_compact = state >> 5 & 1;
    bool is_ascii = state >> 6 & 1;
    const char *data = (const char *)string + layout.compact_string_data;
    if (!is_compact) {
        data = PYTHON_FIELD(const char *, data, 0);
    } else if (is_ascii) {
        return record_bytes(record, (const char *)string + layout.ascii_string_data, length);
    }
    size_t used = 0;
    for (size_t at = 0; at < length && used + 4 <= sizeof encoded; at++) {
        uint32_t code = 0;
        memcpy(&code, data + at * width, width);
        used += encode_utf8(code, encoded + used);
    }
    return record_bytes(record, encoded, used);
}

/* The byte offset of a frame's instruction, or -1 for a frame that tracebacks leave out. */
static int offset_in(const char *frame, const python_object *code)
{
    if (layout.code_instructions == PYTHON_NO_FIELD) {
        return PYTHON_FIELD(int, frame, layout.frame_instruction) * BYTES_PER_INSTRUCTION;
    }
    char owner = PYTHON_FIELD(char, frame, layout.frame_owner);
    if (owner >= PYTHON_OWNED_BY_INTERPRETER || !code || code->type != python.PyCode_Type) {
        return -1;
    }
    int offset = (int)(PYTHON_FIELD(const char *, frame, layout.frame_instruction) -
                       ((const char *)code + layout.code_instructions));
    int first = PYTHON_FIELD(int, code, layout.code_first_traceable) * BYTES_PER_INSTRUCTION;
    return offset >= first || owner == PYTHON_OWNED_BY_GENERATOR ? offset : -1;
}

static format_ref store_frame(struct record *record, format_ref caller, const char *frame)
{
    python_object *code = code_of(frame);
    size_t bit = seen_bit(code);
    seen_code[bit / 8] |= (uint8_t)(1U << bit % 8);
    int offset = offset_in(frame, code);
    if (offset < 0) {
        return caller;
    }
    /* This only reads the code's line table. */
    int line = python.PyCode_Addr2Line(code, offset);
    return record_source_frame(
        record, caller, store_string(record, PYTHON_FIELD(python_object *, code, layout.code_file)),
        store_string(record, PYTHON_FIELD(python_object *, code, layout.code_name)),
        line > 0 ? (uint32_t)line : 0);
}

static format_ref store_stack(struct record *record, format_ref caller, const char *const *frames,
                              size_t count)
{
    while (count--) {
        caller = store_frame(record, caller, frames[count]);
    }
    return caller ? record_site(record, caller, record_string(record, capture_thread.scope.name))
                  : 0;
}

/* The user's innermost frame, or 0. */
static format_ref user_frame(const struct record *record, format_ref site)
{
    enum text_owner owner;
    format_ref frame = record_best_frame(record, site, &owner);
    return owner == TEXT_OWNER_USER ? frame : 0;
}

RECORD_RARE static format_ref store_site(struct record *record, const char *frame, uint64_t key)
{
    static const char *frames[FORMAT_MAX_FRAMES];
    size_t count = 0;
    bool is_work = false;
    for (; frame && count < FORMAT_MAX_FRAMES; frame = caller_of(frame)) {
        is_work |= frame == work.frame;
        frames[count++] = frame;
    }
    record_tidy_nodes(record);
    format_ref site = store_stack(record, 0, frames, count);
    format_ref origin = is_work ? record_recall(record, work.origin) : 0;
    if (origin && !user_frame(record, site)) {
        site = store_stack(record, origin, frames, count);
    }
    record_remember(record, key, site);
    return site;
}

format_ref python_site(struct record *record)
{
    const char *frame = innermost_frame();
    if (!RECORD_LIKELY(frame)) {
        return 0;
    }
    uint64_t key = latest_key = hash_stack(frame) ^ seed;
    format_ref site = record_recall_in_sequence(record, key);
    return site ? site : store_site(record, frame, key);
}

format_ref python_latest_site(const struct record *record)
{
    return record_recall(record, latest_key);
}

uint64_t python_origin(struct record *record)
{
    format_ref site = python_site(record);
    /* After a collection a ref may mean another stack, so an older origin must find nothing. */
    uint64_t origin = hash_word(hash_word(ORIGIN_SEED, record->header->collections), site);
    format_ref frame = record_recall(record, origin);
    if (!frame) {
        frame = user_frame(record, site);
        record_remember(record, origin, frame);
    }
    return frame ? origin : 0;
}
