/* What each of the driver's functions does to the table of allocations. */
#include <stdlib.h>
#include <unwind.h>

#include "capture/cuda/cuda.h"

/* A pool's value in its register: one more than its device, and this if its memory is managed. */
enum { POOL_MANAGED = 1 << 16, MOST_CALLERS = 16 };

static const char MANAGED[] = "managed";
static const char PINNED[] = "pinned";
static const char STREAM_ORDERED[] = "stream-ordered";

const void *_Atomic cuda_retrying_library;
/* Until a program makes a context of its own, each is a primary one, and none need be asked for. */
static _Atomic bool has_own_contexts;
static _Atomic bool is_exiting;

static void note_exit(void)
{
    is_exiting = true;
}

/* Runs before cudart's own handler, which ends the contexts and would hide what was never freed. */
static void watch_exit(void)
{
    static atomic_flag is_watching = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_watching)) {
        atexit(note_exit);
    }
}

static struct cuda_request in_context(uint64_t bytes, const char *label)
{
    int device = cuda_current_device();
    cuda_word context = 0;
    if (has_own_contexts && CUDA_ASK(current_context, &context)) {
        context = cuda_registered(CUDA_CONTEXTS, context);
    }
    watch_exit();
    return (struct cuda_request){
        label == PINNED ? CUDA_HOST : device, bytes, label, true, context, device};
}

struct caller_search {
    struct object library;
    unsigned depth;
    bool found;
};

static _Unwind_Reason_Code look_at_caller(struct _Unwind_Context *context, void *argument)
{
    struct caller_search *search = argument;
    search->found = object_contains(&search->library, (const void *)_Unwind_GetIP(context));
    return search->found || ++search->depth == MOST_CALLERS ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static bool caller_will_retry(void)
{
    struct caller_search search = {0};
    if (cuda_retrying_library && objects_find(cuda_retrying_library, &search.library)) {
        _Unwind_Backtrace(look_at_caller, &search);
    }
    return search.found;
}

static int finish(int result, const cuda_word *made, struct cuda_request request,
                  void (*add)(cuda_word, const struct cuda_request *))
{
    if (result == CUDA_OK) {
        add(*made, &request);
    } else if (!caller_will_retry()) {
        cuda_note_failure(&request);
    }
    return result;
}

/* After any other error the arguments may be bad, so nothing is read. */
static bool matters(int result)
{
    return result == CUDA_OK || result == CUDA_OUT_OF_MEMORY;
}

static int finish_in_context(int result, const cuda_word *address, uint64_t bytes,
                             const char *label)
{
    return matters(result) && bytes ? finish(result, address, in_context(bytes, label), cuda_add)
                                    : result;
}

int cuda_call_allocate(cuda_allocate_function *real, cuda_word *address, size_t bytes)
{
    return finish_in_context(real(address, bytes), address, bytes, NULL);
}

int cuda_call_allocate_pitched(cuda_allocate_pitched_function *real, cuda_word *address,
                               size_t *pitch, size_t width, size_t height, unsigned item_bytes)
{
    int result = real(address, pitch, width, height, item_bytes);
    return finish_in_context(result, address, (result == CUDA_OK ? *pitch : width) * height,
                             "pitched");
}

int cuda_call_allocate_managed(cuda_allocate_managed_function *real, cuda_word *address,
                               size_t bytes, unsigned flags)
{
    return finish_in_context(real(address, bytes, flags), address, bytes, MANAGED);
}

int cuda_call_allocate_pinned(cuda_allocate_pinned_function *real, cuda_word *address, size_t bytes)
{
    return finish_in_context(real(address, bytes), address, bytes, PINNED);
}

int cuda_call_allocate_pinned_with(cuda_allocate_pinned_with_function *real, cuda_word *address,
                                   size_t bytes, unsigned flags)
{
    return finish_in_context(real(address, bytes, flags), address, bytes, PINNED);
}

/* A pool belongs to a device, not to a context. */
static int finish_from_pool(int result, const cuda_word *address, uint64_t bytes, uint64_t pool)
{
    if (!matters(result) || !bytes) {
        return result;
    }
    int device = pool % POOL_MANAGED ? (int)(pool % POOL_MANAGED) - 1 : cuda_current_device();
    const char *label = pool & POOL_MANAGED ? MANAGED : STREAM_ORDERED;
    return finish(result, address, (struct cuda_request){device, bytes, label}, cuda_add);
}

int cuda_call_allocate_async(cuda_allocate_async_function *real, cuda_word *address, size_t bytes,
                             cuda_word stream)
{
    return finish_from_pool(real(address, bytes, stream), address, bytes, 0);
}

int cuda_call_allocate_from_pool(cuda_allocate_from_pool_function *real, cuda_word *address,
                                 size_t bytes, cuda_word pool, cuda_word stream)
{
    return finish_from_pool(real(address, bytes, pool, stream), address, bytes,
                            cuda_registered(CUDA_POOLS, pool));
}

static int freed(uint64_t ticket, int result, cuda_word address)
{
    if (result == CUDA_OK) {
        cuda_free(ticket, address);
    }
    return result;
}

int cuda_call_free_plain(cuda_free_plain_function *real, cuda_word address)
{
    uint64_t ticket = cuda_ticket();
    return freed(ticket, real(address), address);
}

int cuda_call_free_pinned(cuda_free_pinned_function *real, cuda_word address)
{
    return cuda_call_free_plain(real, address);
}

int cuda_call_free_async(cuda_free_async_function *real, cuda_word address, cuda_word stream)
{
    uint64_t ticket = cuda_ticket();
    return freed(ticket, real(address, stream), address);
}

static int device_at(const struct cuda_location *location)
{
    if (location->type != CUDA_ON_DEVICE) {
        return CUDA_HOST;
    }
    return location->id < CUDA_MAX_DEVICES ? location->id : CUDA_NO_DEVICE;
}

int cuda_call_create_physical(cuda_create_physical_function *real, cuda_word *handle, size_t bytes,
                              const struct cuda_properties *properties, uint64_t flags)
{
    int result = real(handle, bytes, properties, flags);
    if (!matters(result)) {
        return result;
    }
    struct cuda_request request = {device_at(&properties->location), bytes, "virtual"};
    return finish(result, handle, request, cuda_add_physical);
}

int cuda_call_retain_physical(cuda_retain_physical_function *real, cuda_word *handle,
                              cuda_word address)
{
    int result = real(handle, address);
    if (result == CUDA_OK) {
        cuda_retain(*handle, address);
    }
    return result;
}

int cuda_call_release_physical(cuda_release_physical_function *real, cuda_word handle)
{
    uint64_t ticket = cuda_ticket();
    int result = real(handle);
    if (result == CUDA_OK) {
        cuda_release(ticket, handle);
    }
    return result;
}

int cuda_call_map(cuda_map_function *real, cuda_word address, size_t bytes, size_t offset,
                  cuda_word handle, uint64_t flags)
{
    int result = real(address, bytes, offset, handle, flags);
    if (result == CUDA_OK) {
        cuda_map(address, bytes, handle);
    }
    return result;
}

int cuda_call_unmap(cuda_unmap_function *real, cuda_word address, size_t bytes)
{
    int result = real(address, bytes);
    if (result == CUDA_OK) {
        cuda_unmap(address, bytes);
    }
    return result;
}

static int found_pool(int result, const cuda_word *pool, const struct cuda_location *location,
                      int type)
{
    if (result == CUDA_OK) {
        cuda_register(CUDA_POOLS, *pool,
                      (uint64_t)(device_at(location) + 1) |
                          (type == CUDA_TYPE_MANAGED ? POOL_MANAGED : 0));
    }
    return result;
}

int cuda_call_create_pool(cuda_create_pool_function *real, cuda_word *pool,
                          const struct cuda_properties *properties)
{
    int result = real(pool, properties);
    return result == CUDA_OK ? found_pool(result, pool, &properties->location, properties->type)
                             : result;
}

int cuda_call_default_pool_of(cuda_default_pool_of_function *real, cuda_word *pool, int device)
{
    return found_pool(real(pool, device), pool, &(struct cuda_location){CUDA_ON_DEVICE, device}, 0);
}

int cuda_call_default_pool_at(cuda_default_pool_at_function *real, cuda_word *pool,
                              struct cuda_location *location, int type)
{
    return found_pool(real(pool, location, type), pool, location, type);
}

int cuda_call_destroy_pool(cuda_destroy_pool_function *real, cuda_word pool)
{
    cuda_register(CUDA_POOLS, pool, 0);
    return real(pool);
}

static int made_context(int result, const cuda_word *context)
{
    if (result == CUDA_OK) {
        has_own_contexts = true;
        cuda_register(CUDA_CONTEXTS, *context, *context);
    }
    return result;
}

int cuda_call_create_context_2(cuda_create_context_2_function *real, cuda_word *context,
                               unsigned flags, int device)
{
    return made_context(real(context, flags, device), context);
}

int cuda_call_create_context_3(cuda_create_context_3_function *real, cuda_word *context,
                               void *options, int count, unsigned flags, int device)
{
    return made_context(real(context, options, count, flags, device), context);
}

int cuda_call_create_context_4(cuda_create_context_4_function *real, cuda_word *context,
                               void *options, unsigned flags, int device)
{
    return made_context(real(context, options, flags, device), context);
}

static int ended_context(uint64_t ticket, int result, cuda_word context, int device)
{
    if (result == CUDA_OK && !is_exiting) {
        cuda_end_context(ticket, context, device);
    }
    return result;
}

int cuda_call_destroy_context(cuda_destroy_context_function *real, cuda_word context)
{
    uint64_t ticket = cuda_ticket();
    cuda_register(CUDA_CONTEXTS, context, 0);
    return ended_context(ticket, real(context), context, CUDA_NO_DEVICE);
}

int cuda_call_reset_primary(cuda_reset_primary_function *real, int device)
{
    uint64_t ticket = cuda_ticket();
    return ended_context(ticket, real(device), 0, device);
}

/* cudart may hold the context by a private route, so counting its references would mislead. */
int cuda_call_release_primary(cuda_release_primary_function *real, int device)
{
    uint64_t ticket = cuda_ticket();
    int result = real(device);
    unsigned flags;
    int is_active;
    bool has_ended =
        result == CUDA_OK && CUDA_ASK(primary_state, device, &flags, &is_active) && !is_active;
    return has_ended ? ended_context(ticket, result, 0, device) : result;
}
