/* PJRT plugins, whose tables of functions are rewritten in place as GetPjrtApi hands them out. */
#ifndef MEMTALLY_CAPTURE_PJRT_H
#define MEMTALLY_CAPTURE_PJRT_H

#include "capture/pjrt/api.h"
#include "capture/pjrt/shared.h"

struct plugin {
    struct pjrt_api *(*_Atomic get_api)(void);
    /* NULL for what lies beyond the end of its table. */
    pjrt_call *real[pjrt_function_count];
    /* Buffers are counted once a client has told us this. */
    _Atomic bool has_platform;
    char platform[FORMAT_DEVICE_BYTES];
    bool is_cpu;
    _Atomic bool lacks_statistics;
    struct xla_ledgers ledgers;
    /* An event does not say which device it is from. */
    _Atomic int latest_ledger;
};

/* Whether the caller's version of a struct has the field. If not, a gap is noted. */
#define PJRT_REACHES(arguments, field)                                                             \
    pjrt_reaches(&(arguments)->header, (const char *)(&(arguments)->field + 1))

/* ---- calls.c: our own calls into a plugin ---- */

void pjrt_note_gap(const char *loss);
bool pjrt_reaches(const struct pjrt_header *header, const char *end);
/* Fills in the header and calls. False if the plugin has no such function, or it fails. */
bool pjrt_try(const struct plugin *plugin, enum pjrt_function function, void *arguments,
              size_t size);
/* All zeros if there is no answer. */
struct pjrt_question pjrt_ask(const struct plugin *plugin, enum pjrt_function function,
                              void *object);

/* ---- devices.c ---- */

void pjrt_meet_client(struct plugin *plugin, void *client);
/* -1 if the device is NULL or not counted. */
int pjrt_ledger_of(struct plugin *plugin, void *device);
/* Copies what the device's allocator says of itself into the record. */
void pjrt_refresh_statistics(struct plugin *plugin, void *device);

/* ---- errors.c ---- */

/* Records the failure if `error` says that memory ran out. `device` and `shape` may be NULL. */
void pjrt_notice_error(struct plugin *plugin, void *error, void *device,
                       const struct xla_shape *shape);
/* Ends a span, as a failure if there is an error. */
void pjrt_end_span(const struct plugin *plugin, int64_t span, void *error);

/* ---- buffers.c ---- */

/* `address` is that of the data if it is known, or NULL. Returns the buffer's device. */
void *pjrt_count_buffer(struct plugin *plugin, void *buffer, const void *address,
                        const struct xla_function *maker);
void pjrt_forget_buffer(void *buffer);

/* ---- The hooks: the function that each replaces, its name, and its arguments ---- */

bool pjrt_executables_start(void);

// clang-format off
#define PJRT_HOOKS(X, number) \
    X(number, Client_Create, create_client, pjrt_client_create) \
    X(number, Event_Error, get_event_error, pjrt_question) \
    X(number, Event_Await, await_event, pjrt_question) \
    X(number, Event_OnReady, call_when_ready, pjrt_on_ready) \
    X(number, Client_Compile, compile, pjrt_compile) \
    X(number, LoadedExecutable_Execute, execute, pjrt_execute) \
    X(number, LoadedExecutable_Destroy, destroy_executable, pjrt_question) \
    X(number, Buffer_Destroy, destroy_buffer, pjrt_question) \
    X(number, Buffer_Delete, delete_buffer, pjrt_question) \
    X(number, Buffer_Dimensions, get_dimensions, pjrt_question) \
    X(number, Buffer_ReadyEvent, get_ready_event, pjrt_question) \
    X(number, Buffer_OpaqueDeviceMemoryDataPointer, get_address, pjrt_question) \
    X(number, Buffer_CopyToDevice, copy_to_device, pjrt_derive) \
    X(number, Buffer_CopyToMemory, copy_to_memory, pjrt_derive) \
    X(number, AsyncHostToDeviceTransferManager_RetrieveBuffer, retrieve_buffer, pjrt_derive) \
    X(number, Client_BufferFromHostBuffer, make_from_host, pjrt_from_host) \
    X(number, Client_CreateViewOfDeviceBuffer, make_view, pjrt_view) \
    X(number, Client_CreateUninitializedBuffer, make_uninitialized, pjrt_uninitialized)
// clang-format on

#define PJRT_DECLARE_HOOK(number, function, hook, type)                                            \
    void *pjrt_hook_##hook(struct plugin *plugin, struct type *arguments);
PJRT_HOOKS(PJRT_DECLARE_HOOK, 0)

#endif
