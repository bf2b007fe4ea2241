/* Native stacks. Their addresses get names only when a report is made. */
#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#include "capture/site.h"

enum { MAX_FRAMES = 40, KNOWN_STACK_BITS = 6, WAYS = 4, NATIVE_SEED = 0x6e61 };

/*
 * Unwinding takes microseconds. A stack that was unwound before is recognised in nanoseconds: it
 * starts at the same place and holds the same return addresses at the same places.
 */
struct stack {
    uintptr_t top;
    uint64_t key;
    unsigned count;
    bool recognisable;
    struct {
        uintptr_t address;
        const uintptr_t *place;
    } frames[MAX_FRAMES];
};

/* The record's lock guards these. */
static struct stack known_stacks[1 << KNOWN_STACK_BITS][WAYS];
static unsigned next_way;

static struct stack *known_at(uintptr_t top)
{
    return known_stacks[top * HASH_MULTIPLIER >> (64 - KNOWN_STACK_BITS)];
}

/* Going outwards, each match shows that the next frame exists, so no read leaves the stack. */
static bool is_current(const struct stack *stack, uintptr_t top)
{
    unsigned at = 0;
    while (stack->top == top && at < stack->count &&
           *stack->frames[at].place == stack->frames[at].address) {
        at++;
    }
    return at && at == stack->count;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct stack *stack = argument;
    uintptr_t address = _Unwind_GetIP(context);
    const uintptr_t *place = (const uintptr_t *)_Unwind_GetCFA(context) - 1;
    if (address && (uintptr_t)place >= stack->top) {
        stack->recognisable = stack->recognisable && *place == address;
        stack->frames[stack->count].address = address;
        stack->frames[stack->count++].place = place;
        stack->key = hash_word(stack->key, address);
    }
    return address && stack->count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

struct located_frame {
    const char *path;
    const void *build_id;
    size_t build_id_bytes;
    uintptr_t offset;
};

/* Leaves out the hooks' own frames, and code that belongs to no file. */
static unsigned locate_frames(const struct stack *stack, struct located_frame *located)
{
    unsigned count = 0;
    for (unsigned at = 0; at < stack->count; at++) {
        struct object object;
        uintptr_t address = stack->frames[at].address;
        if (objects_find((const void *)address, &object) && !object_contains(&object, &next_way)) {
            struct located_frame *frame = &located[count++];
            *frame = (struct located_frame){.path = object.path, .offset = address - object.bias};
            frame->build_id = object_build_id(&object, &frame->build_id_bytes);
        }
    }
    return count;
}

static format_ref store_path(struct record *record, const char *path)
{
    static char program[OS_PATH_BYTES];
    if (!*path && !*program && readlink("/proc/thread-self/exe", program, sizeof program - 1) < 0) {
        return 0;
    }
    return record_string(record, *path ? path : program);
}

static format_ref store_site(struct record *record, const struct located_frame *located,
                             unsigned count)
{
    record_tidy_nodes(record);
    format_ref frame = 0;
    while (count--) {
        const struct located_frame *next = &located[count];
        format_ref build_id =
            next->build_id ? record_bytes(record, next->build_id, next->build_id_bytes) : 0;
        frame = record_native_frame(record, frame, store_path(record, next->path), build_id,
                                    next->offset);
    }
    return record_site(record, frame, 0);
}

/* Unwinding and locating may take the loader's lock, so they happen without ours. */
static __attribute__((noinline)) format_ref unwind(struct record *record, uintptr_t top)
{
    struct stack stack = {.top = top, .key = NATIVE_SEED, .recognisable = true};
    process_unlock(record);
    _Unwind_Backtrace(add_frame, &stack);
    lock_acquire(&record->lock);
    if (stack.recognisable) {
        known_at(top)[next_way++ % WAYS] = stack;
    }
    format_ref site = record_recall(record, stack.key);
    if (!site) {
        struct located_frame located[MAX_FRAMES];
        process_unlock(record);
        unsigned count = locate_frames(&stack, located);
        lock_acquire(&record->lock);
        record_remember(record, stack.key, site = store_site(record, located, count));
    }
    return site;
}

__attribute__((noinline)) format_ref site_native(struct record *record)
{
    uintptr_t top = (uintptr_t)__builtin_frame_address(0);
    const struct stack *known = known_at(top);
    format_ref site = 0;
    for (unsigned way = 0; !site && way < WAYS; way++) {
        site = is_current(&known[way], top) ? record_recall(record, known[way].key) : 0;
    }
    if (!site) {
        int saved_errno = errno;
        site = unwind(record, top);
        errno = saved_errno;
    }
    return site;
}
