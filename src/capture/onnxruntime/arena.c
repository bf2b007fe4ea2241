/*
 * Python has no binding for an arena's statistics, nor has C before version 1.23. But an arena gets
 * its chunks from posix_memalign or, in later versions, the aligned operator new. Its reserve is
 * the sum of those that are still held.
 */
#include <stdlib.h>

#include "capture/onnxruntime/onnxruntime.h"
#include "record/ranges.h"

/* The record's lock guards it. Outputs keep an arena alive after its session has gone. */
struct ort_arena {
    _Atomic int64_t bytes;
    /* The session, and each chunk. */
    size_t holders;
};

static struct ranges *chunks;
/* Until then, this version might get its chunks in some other way. */
static atomic_bool has_seen_chunk;
static _Thread_local struct ort_arena *current;
/* ONNX Runtime's own threads work for whichever session was entered last. */
static struct ort_arena *_Atomic latest;

static void add_chunk(void *block, size_t bytes)
{
    struct record *record = block && bytes ? capture_lock() : NULL;
    if (!record) {
        return;
    }
    struct ort_arena *arena = current ? current : latest;
    uintptr_t start = (uintptr_t)block;
    if (arena && !ranges_find(chunks, start, start + bytes) &&
        ranges_add(chunks, record, start, start + bytes, (uintptr_t)arena)) {
        arena->bytes += (int64_t)bytes;
        arena->holders++;
        atomic_store_explicit(&has_seen_chunk, true, memory_order_relaxed);
    }
    capture_unlock(record);
}

/* With the lock held. Returns the arena if the caller must free it afterwards. */
static struct ort_arena *let_go(struct ort_arena *arena)
{
    return --arena->holders ? NULL : arena;
}

static void remove_chunk(void *block)
{
    struct record *record = block ? capture_lock_if_open() : NULL;
    if (!record) {
        return;
    }
    struct ort_arena *unused = NULL;
    struct range *chunk = ranges_find(chunks, (uintptr_t)block, (uintptr_t)block + 1);
    if (chunk) {
        struct ort_arena *arena = (struct ort_arena *)chunk->value;
        arena->bytes -= (int64_t)(chunk->end - chunk->start);
        unused = let_go(arena);
        ranges_remove(chunks, chunk);
    }
    capture_unlock(record);
    free(unused);
}

/* These call on by name, so that the heap's hooks still see the blocks. */
static int take_chunk(void **block, size_t alignment, size_t bytes)
{
    int error = posix_memalign(block, alignment, bytes);
    if (!error) {
        add_chunk(*block, bytes);
    }
    return error;
}

static void give_back_chunk(void *block)
{
    remove_chunk(block);
    free(block);
}

static void *(*real_new)(size_t bytes, size_t alignment);
static void *new_chunk(size_t bytes, size_t alignment)
{
    void *block = real_new(bytes, alignment);
    add_chunk(block, bytes);
    return block;
}

static void (*real_delete)(void *block, size_t alignment);
static void delete_chunk(void *block, size_t alignment)
{
    remove_chunk(block);
    real_delete(block, alignment);
}

static void (*real_sized_delete)(void *block, size_t bytes, size_t alignment);
static void delete_sized_chunk(void *block, size_t bytes, size_t alignment)
{
    remove_chunk(block);
    real_sized_delete(block, bytes, alignment);
}

void ort_watch_chunks(const struct object *object)
{
    static void *unused = &unused;
    static const struct hook hooks[] = {
        HOOK("free", give_back_chunk, unused),
        HOOK("posix_memalign", take_chunk, unused),
        HOOK("_ZdlPvSt11align_val_t", delete_chunk, real_delete),
        HOOK("_ZdlPvmSt11align_val_t", delete_sized_chunk, real_sized_delete),
        HOOK("_ZnwmSt11align_val_t", new_chunk, real_new),
    };
    if (chunks || (chunks = capture_allocate_state(sizeof *chunks))) {
        object_patch(object, hooks, CAPTURE_COUNT(hooks));
    }
}

struct ort_arena *ort_arena_new(void)
{
    struct ort_arena *arena = chunks ? malloc(sizeof *arena) : NULL;
    if (arena) {
        *arena = (struct ort_arena){.bytes = 0, .holders = 1};
    }
    return arena;
}

void ort_arena_release(struct ort_arena *arena)
{
    if (arena) {
        lock_acquire(&process_record->lock);
        atomic_compare_exchange_strong(&latest, &(struct ort_arena *){arena}, NULL);
        arena = let_go(arena);
        lock_release(&process_record->lock);
        free(arena);
    }
}

struct ort_arena *ort_arena_enter(struct ort_arena *arena)
{
    struct ort_arena *outer = current;
    current = arena;
    atomic_store_explicit(&latest, arena, memory_order_release);
    return outer;
}

void ort_arena_leave(struct ort_arena *outer)
{
    current = outer;
}

int64_t ort_arena_reserved(const struct ort_arena *arena)
{
    return arena && has_seen_chunk ? arena->bytes : MEMTALLY_UNKNOWN;
}

void ort_report_pool(int64_t span, int64_t in_use_bytes, int64_t reserved_bytes)
{
    memtally_span_report_pool(span, &(struct memtally_pool){
                                        .struct_size = sizeof(struct memtally_pool),
                                        .in_use_bytes = in_use_bytes,
                                        .reserved_bytes = reserved_bytes,
                                        .limit_bytes = MEMTALLY_UNKNOWN,
                                        .largest_free_bytes = MEMTALLY_UNKNOWN,
                                    });
}
