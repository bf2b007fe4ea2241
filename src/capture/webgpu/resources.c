/* Hooks on the creation of buffers and textures. */
#include <string.h>

#include "capture/site.h"
#include "capture/webgpu/describe.h"
#include "capture/webgpu/webgpu.h"

enum { FIRST_EXTENSION = 0x30001 };

/* Where the stable header put r16unorm, rg16unorm and rgba16unorm, each with its snorm twin. */
static const uint32_t inserted_formats[] = {0x05, 0x06, 0x11, 0x12, 0x24, 0x25};

static webgpu_create *real_create_buffer;
static webgpu_create *real_create_texture;

/* Before they joined the standard, wgpu-native had those six as extensions. */
static uint32_t stable_format_number(uint32_t number)
{
    if (webgpu_has_stable_formats) {
        return number;
    }
    if (number - FIRST_EXTENSION < CAPTURE_COUNT(inserted_formats)) {
        return inserted_formats[number - FIRST_EXTENSION];
    }
    for (size_t at = 0; at < CAPTURE_COUNT(inserted_formats); at++) {
        number += number >= inserted_formats[at];
    }
    return number;
}

struct request {
    uint64_t bytes;
    uint64_t usage;
    struct webgpu_text label;
    /* It has no format if this is a buffer. */
    struct webgpu_texture texture;
};

static struct request buffer_request(const struct webgpu_buffer_descriptor *descriptor)
{
    return (struct request){descriptor->size, descriptor->usage, descriptor->label};
}

static struct request texture_request(const struct webgpu_texture_descriptor *descriptor)
{
    struct webgpu_texture texture = {
        .format = webgpu_format_numbered(stable_format_number(descriptor->format)),
        .width = descriptor->width,
        .height = descriptor->height,
        .depth_or_layers = descriptor->depth_or_layers,
        .mip_levels = descriptor->mip_levels,
        .samples = descriptor->samples,
        .is_3d = descriptor->dimension == WEBGPU_DIMENSION_3D,
    };
    uint64_t bytes = texture.format ? webgpu_texture_bytes(&texture) : FORMAT_UNKNOWN;
    return (struct request){bytes, descriptor->usage, descriptor->label, texture};
}

/* Returns the record, locked, or NULL. */
static struct record *describe(const struct request *request, struct record_buffer *buffer)
{
    struct record *record = site_lock(buffer);
    if (!record) {
        return NULL;
    }
    const struct webgpu_texture *texture = request->texture.format ? &request->texture : NULL;
    struct webgpu_text label = request->label;
    size_t length = !label.data ? 0 : label.length == SIZE_MAX ? strlen(label.data) : label.length;
    buffer->bytes = request->bytes;
    buffer->label = length ? record_bytes(record, label.data, length) : 0;
    buffer->operation = webgpu_usage(record, (uint32_t)request->usage, texture);
    if (texture) {
        int64_t shape[3];
        size_t rank = webgpu_texture_shape(texture, shape);
        format_ref dtype = record_string(record, texture->format->name);
        buffer->shape = record_shape(record, dtype, shape, rank);
    }
    return record;
}

static void report_failure(unsigned ledger, struct request request)
{
    struct record_buffer buffer = {.ledger = (uint8_t)ledger};
    struct record *record = describe(&request, &buffer);
    if (record) {
        record_mark_failure(record, &buffer);
        capture_unlock(record);
    }
}

static void report_buffer(unsigned ledger, const void *descriptor)
{
    report_failure(ledger, buffer_request(descriptor));
}

static void report_texture(unsigned ledger, const void *descriptor)
{
    report_failure(ledger, texture_request(descriptor));
}

static void *track(struct webgpu_creation made, struct request request)
{
    /* A row may outlive its handle, so it goes by a number of its own. */
    static _Atomic uint64_t last_address;
    if (!made.handle || made.ledger < 0) {
        return made.handle;
    }
    if (request.bytes == FORMAT_UNKNOWN) {
        process_note_gap(WEBGPU_UNKNOWN_FORMAT_GAP);
        return made.handle;
    }
    struct record_buffer buffer = {.address = ++last_address, .ledger = (uint8_t)made.ledger};
    struct record *record = describe(&request, &buffer);
    if (record) {
        record_track(record, &buffer);
        capture_unlock(record);
        handles_add_resource(made.handle, buffer.ledger, buffer.address);
    }
    return made.handle;
}

static void *create_buffer(void *device, const void *descriptor)
{
    struct webgpu_creation made = errors_create(device, descriptor, real_create_buffer,
                                                real_wgpuBufferRelease, report_buffer);
    return track(made, buffer_request(descriptor));
}

static void *create_texture(void *device, const void *descriptor)
{
    struct webgpu_creation made = errors_create(device, descriptor, real_create_texture,
                                                real_wgpuTextureRelease, report_texture);
    return track(made, texture_request(descriptor));
}

static const struct hook hooks[] = {
    HOOK("wgpuDeviceCreateBuffer", create_buffer, real_create_buffer),
    HOOK("wgpuDeviceCreateTexture", create_texture, real_create_texture),
};

const struct webgpu_hooks webgpu_resource_hooks = {hooks, CAPTURE_COUNT(hooks)};
