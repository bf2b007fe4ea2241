/* The calls that start and end a plugin's buffers. */
#include <string.h>

#include "capture/pjrt/pjrt.h"
#include "capture/site.h"

/* An accelerator's "pinned_host" and "unpinned_host" memories take none of its own. */
static bool is_offloaded(const struct plugin *plugin, void *buffer)
{
    void *memory = plugin->is_cpu ? NULL : pjrt_ask(plugin, pjrt_Buffer_Memory, buffer).pointer;
    struct pjrt_question kind = pjrt_ask(plugin, pjrt_Memory_Kind, memory);
    return kind.pointer && memmem(kind.pointer, kind.count, "pinned_host", strlen("pinned_host"));
}

void *pjrt_count_buffer(struct plugin *plugin, void *buffer, const void *address,
                        const struct xla_function *maker)
{
    void *device = pjrt_ask(plugin, pjrt_Buffer_Device, buffer).pointer;
    int ledger = is_offloaded(plugin, buffer) ? process_ledger("host", FORMAT_KIND_ARRAY)
                                              : pjrt_ledger_of(plugin, device);
    if (ledger < 0) {
        return device;
    }
    struct pjrt_question dimensions = pjrt_ask(plugin, pjrt_Buffer_Dimensions, buffer);
    struct xla_shape shape = {
        xla_element_of_pjrt(pjrt_ask(plugin, pjrt_Buffer_ElementType, buffer).number),
        dimensions.pointer, dimensions.count};
    struct pjrt_question size = pjrt_ask(plugin, pjrt_Buffer_OnDeviceSizeInBytes, buffer);
    uint64_t plain_bytes = xla_shape_bytes(&shape);
    struct record_buffer row = {.address = (uintptr_t)address,
                                .bytes = size.object ? size.size : plain_bytes,
                                .ledger = (uint8_t)ledger};
    if (plain_bytes && row.bytes - plain_bytes <= UINT32_MAX) {
        row.padding = (uint32_t)(row.bytes - plain_bytes);
    }
    if (maker && plugin->is_cpu && !xla_fits_in_memory(row.bytes)) {
        row.bytes = 0;
    }
    struct record *record = site_lock_for_array(&row);
    if (record) {
        row.shape = dimensions.object ? xla_store_shape(record, &shape) : 0;
        row.operation = xla_store_function(record, maker);
        claims_add(record, buffer, row);
        capture_unlock(record);
    }
    return device;
}

void pjrt_forget_buffer(void *buffer)
{
    struct record *record = capture_lock_if_open();
    if (record) {
        claims_drop(record, buffer);
        capture_unlock(record);
    }
}

static void *end_buffer(struct plugin *plugin, enum pjrt_function function,
                        struct pjrt_question *arguments)
{
    void *buffer = PJRT_REACHES(arguments, object) ? arguments->object : NULL;
    void *device =
        plugin->lacks_statistics ? NULL : pjrt_ask(plugin, pjrt_Buffer_Device, buffer).pointer;
    pjrt_forget_buffer(buffer);
    void *error = plugin->real[function](arguments);
    pjrt_refresh_statistics(plugin, device);
    return error;
}

void *pjrt_hook_destroy_buffer(struct plugin *plugin, struct pjrt_question *arguments)
{
    return end_buffer(plugin, pjrt_Buffer_Destroy, arguments);
}

void *pjrt_hook_delete_buffer(struct plugin *plugin, struct pjrt_question *arguments)
{
    return end_buffer(plugin, pjrt_Buffer_Delete, arguments);
}

/* Counts a buffer that an extension or a call newer than this library made, when it is used. */
static void *use_buffer(struct plugin *plugin, enum pjrt_function function,
                        struct pjrt_question *arguments)
{
    void *error = plugin->real[function](arguments);
    struct record *record = !error && PJRT_REACHES(arguments, object) ? capture_lock() : NULL;
    if (!record) {
        return error;
    }
    bool is_known = claims_has(arguments->object);
    capture_unlock(record);
    if (!is_known && !pjrt_ask(plugin, pjrt_Buffer_IsDeleted, arguments->object).flag) {
        pjrt_count_buffer(plugin, arguments->object, NULL, NULL);
    }
    return NULL;
}

void *pjrt_hook_get_dimensions(struct plugin *plugin, struct pjrt_question *arguments)
{
    return use_buffer(plugin, pjrt_Buffer_Dimensions, arguments);
}

void *pjrt_hook_get_ready_event(struct plugin *plugin, struct pjrt_question *arguments)
{
    return use_buffer(plugin, pjrt_Buffer_ReadyEvent, arguments);
}

/* Whoever asks may hand the memory back as a view, which must not count again. */
void *pjrt_hook_get_address(struct plugin *plugin, struct pjrt_question *arguments)
{
    void *error = plugin->real[pjrt_Buffer_OpaqueDeviceMemoryDataPointer](arguments);
    struct record *record =
        !error && PJRT_REACHES(arguments, pointer) ? capture_lock_if_open() : NULL;
    if (record) {
        claims_locate(record, arguments->object, (uintptr_t)arguments->pointer);
        capture_unlock(record);
    }
    return error;
}

static void count_new(struct plugin *plugin, void *buffer, const void *address)
{
    pjrt_refresh_statistics(plugin, pjrt_count_buffer(plugin, buffer, address, NULL));
}

static void *device_of(const struct plugin *plugin, void *device, void *memory)
{
    struct pjrt_question devices = pjrt_ask(plugin, pjrt_Memory_AddressableByDevices, memory);
    return devices.count ? *(void **)devices.pointer : device;
}

static void *derive(struct plugin *plugin, enum pjrt_function function,
                    struct pjrt_derive *arguments)
{
    void *error = plugin->real[function](arguments);
    if (!PJRT_REACHES(arguments, buffer)) {
        return error;
    }
    if (!error) {
        count_new(plugin, arguments->buffer, NULL);
        return NULL;
    }
    void *device = function == pjrt_Buffer_CopyToDevice ? arguments->destination : NULL;
    void *memory = function == pjrt_Buffer_CopyToMemory ? arguments->destination : NULL;
    pjrt_notice_error(plugin, error, device_of(plugin, device, memory), NULL);
    return error;
}

void *pjrt_hook_copy_to_device(struct plugin *plugin, struct pjrt_derive *arguments)
{
    return derive(plugin, pjrt_Buffer_CopyToDevice, arguments);
}

void *pjrt_hook_copy_to_memory(struct plugin *plugin, struct pjrt_derive *arguments)
{
    return derive(plugin, pjrt_Buffer_CopyToMemory, arguments);
}

void *pjrt_hook_retrieve_buffer(struct plugin *plugin, struct pjrt_derive *arguments)
{
    return derive(plugin, pjrt_AsyncHostToDeviceTransferManager_RetrieveBuffer, arguments);
}

/* Asking for the address of a buffer that is not ready would wait for it. */
static bool wraps_host_data(const struct plugin *plugin, const struct pjrt_from_host *arguments)
{
    if (!plugin->is_cpu || arguments->semantics < pjrt_first_zero_copy_semantics) {
        return false;
    }
    void *buffer = arguments->buffer;
    void *event = pjrt_ask(plugin, pjrt_Buffer_ReadyEvent, buffer).pointer;
    bool is_ready = pjrt_ask(plugin, pjrt_Event_IsReady, event).flag;
    pjrt_ask(plugin, pjrt_Event_Destroy, event);
    return is_ready &&
           arguments->data ==
               pjrt_ask(plugin, pjrt_Buffer_OpaqueDeviceMemoryDataPointer, buffer).pointer;
}

void *pjrt_hook_make_from_host(struct plugin *plugin, struct pjrt_from_host *arguments)
{
    if (!PJRT_REACHES(arguments, buffer)) {
        return plugin->real[pjrt_Client_BufferFromHostBuffer](arguments);
    }
    pjrt_meet_client(plugin, arguments->client);
    void *error = plugin->real[pjrt_Client_BufferFromHostBuffer](arguments);
    if (error) {
        pjrt_notice_error(plugin, error, device_of(plugin, arguments->device, arguments->memory),
                          &(struct xla_shape){xla_element_of_pjrt(arguments->type),
                                              arguments->dimensions, arguments->rank});
    } else {
        count_new(plugin, arguments->buffer,
                  wraps_host_data(plugin, arguments) ? arguments->data : NULL);
    }
    return error;
}

void *pjrt_hook_make_view(struct plugin *plugin, struct pjrt_view *arguments)
{
    void *error = plugin->real[pjrt_Client_CreateViewOfDeviceBuffer](arguments);
    if (!error && PJRT_REACHES(arguments, buffer)) {
        pjrt_meet_client(plugin, arguments->client);
        count_new(plugin, arguments->buffer, arguments->data);
    }
    return error;
}

void *pjrt_hook_make_uninitialized(struct plugin *plugin, struct pjrt_uninitialized *arguments)
{
    void *error = plugin->real[pjrt_Client_CreateUninitializedBuffer](arguments);
    if (!PJRT_REACHES(arguments, buffer)) {
        return error;
    }
    pjrt_meet_client(plugin, arguments->client);
    if (error) {
        pjrt_notice_error(plugin, error, device_of(plugin, arguments->device, arguments->memory),
                          &(struct xla_shape){xla_element_of_pjrt(arguments->type),
                                              arguments->dimensions, arguments->rank});
    } else {
        count_new(plugin, arguments->buffer, NULL);
    }
    return error;
}
