/* The parts of webgpu.h that the hooks use. A test checks them against the real header. */
#ifndef MEMTALLY_CAPTURE_WEBGPU_ABI_H
#define MEMTALLY_CAPTURE_WEBGPU_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    WEBGPU_STATUS_SUCCESS = 1,
    WEBGPU_CALLBACK_SPONTANEOUS = 3,
    WEBGPU_DIMENSION_3D = 3,
};

enum webgpu_filter { WEBGPU_FILTER_VALIDATION = 1, WEBGPU_FILTER_OUT_OF_MEMORY = 2 };
enum webgpu_error { WEBGPU_NO_ERROR = 1, WEBGPU_VALIDATION = 2, WEBGPU_OUT_OF_MEMORY = 3 };

/* A length of SIZE_MAX means that the text ends in a zero. */
struct webgpu_text {
    const char *data;
    size_t length;
};

struct webgpu_future {
    uint64_t id;
};

/* The callbacks for a device's errors and for its loss. */
typedef void webgpu_event_callback(void *const *device, uint32_t type, struct webgpu_text message,
                                   void *first, void *second);
typedef void webgpu_pop_callback(uint32_t status, uint32_t type, struct webgpu_text message,
                                 void *first, void *second);
typedef void webgpu_device_callback(uint32_t status, void *device, struct webgpu_text message,
                                    void *first, void *second);

struct webgpu_callback {
    void *function;
    void *first;
    void *second;
};

struct webgpu_callback_info {
    const void *next;
    uint32_t mode;
    struct webgpu_callback callback;
};

struct webgpu_device_descriptor {
    const void *next;
    struct webgpu_text label;
    size_t feature_count;
    const void *features;
    const void *limits;
    const void *queue_next;
    struct webgpu_text queue_label;
    struct webgpu_callback_info lost;
    const void *uncaptured_next;
    struct webgpu_callback uncaptured;
};

struct webgpu_buffer_descriptor {
    const void *next;
    struct webgpu_text label;
    uint64_t usage;
    uint64_t size;
};

struct webgpu_texture_descriptor {
    const void *next;
    struct webgpu_text label;
    uint64_t usage;
    uint32_t dimension;
    uint32_t width;
    uint32_t height;
    uint32_t depth_or_layers;
    uint32_t format;
    uint32_t mip_levels;
    uint32_t samples;
};

struct webgpu_bind_group_entry {
    const void *next;
    uint32_t binding;
    void *buffer;
    uint64_t offset;
    uint64_t size;
    void *sampler;
    void *view;
};

struct webgpu_bind_group_descriptor {
    const void *next;
    struct webgpu_text label;
    void *layout;
    size_t entry_count;
    const struct webgpu_bind_group_entry *entries;
};

#endif
