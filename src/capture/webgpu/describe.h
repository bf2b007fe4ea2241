/* Sizes and descriptions of WebGPU resources. The native hooks and the npm package share these. */
#ifndef MEMTALLY_CAPTURE_WEBGPU_DESCRIBE_H
#define MEMTALLY_CAPTURE_WEBGPU_DESCRIBE_H

#include "record/record.h"

/* Texels are stored in blocks, which are 1 by 1 unless the format is compressed. */
struct webgpu_format {
    const char *name;
    uint8_t block_bytes;
    uint8_t block_width;
    uint8_t block_height;
};

/* By the name that JavaScript uses, or by its number in the stable webgpu.h. NULL if unknown. */
const struct webgpu_format *webgpu_format_named(const char *name);
const struct webgpu_format *webgpu_format_numbered(uint32_t number);

#define WEBGPU_UNKNOWN_FORMAT_GAP                                                                  \
    "A WebGPU texture has a format that memtally does not know, and is not counted."

struct webgpu_texture {
    const struct webgpu_format *format;
    uint32_t width;
    uint32_t height;
    uint32_t depth_or_layers;
    uint32_t mip_levels;
    uint32_t samples;
    bool is_3d;
};

uint64_t webgpu_texture_bytes(const struct webgpu_texture *texture);

/* Outermost first: [height, width], after the depth or the layers if there are several. */
size_t webgpu_texture_shape(const struct webgpu_texture *texture, int64_t shape[3]);

/* A slot's operation, such as "buffer COPY_DST|STORAGE". `texture` is NULL for a buffer. */
format_ref webgpu_usage(struct record *record, uint32_t usage,
                        const struct webgpu_texture *texture);

#endif
