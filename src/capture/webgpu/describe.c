#include "capture/webgpu/describe.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_MIP_LEVELS = 32, USAGE_SEED = 0x7767, USAGE_TEXT_BYTES = 192 };

/* A size of 0 is invalid, and stays 0. */
static uint64_t at_level(uint32_t size, uint32_t level)
{
    return size >> level ? size >> level : size != 0;
}

static uint64_t blocks(uint64_t texels, uint8_t block)
{
    return (texels + block - 1) / block;
}

uint64_t webgpu_texture_bytes(const struct webgpu_texture *texture)
{
    const struct webgpu_format *format = texture->format;
    /* An invalid request may overflow 64 bits. A double is exact for every valid one. */
    double count = 0;
    for (uint32_t level = 0; level < texture->mip_levels && level < MAX_MIP_LEVELS; level++) {
        count += (double)blocks(at_level(texture->width, level), format->block_width) *
                 (double)blocks(at_level(texture->height, level), format->block_height) *
                 (double)at_level(texture->depth_or_layers, texture->is_3d ? level : 0);
    }
    double bytes = count * format->block_bytes * texture->samples;
    return bytes < (double)FORMAT_MAX_BYTES ? (uint64_t)bytes : FORMAT_MAX_BYTES;
}

size_t webgpu_texture_shape(const struct webgpu_texture *texture, int64_t shape[3])
{
    size_t rank = 0;
    if (texture->is_3d || texture->depth_or_layers != 1) {
        shape[rank++] = texture->depth_or_layers;
    }
    shape[rank++] = texture->height;
    shape[rank++] = texture->width;
    return rank;
}

static void append_count(char *text, uint32_t count, const char *what)
{
    size_t length = strlen(text);
    if (count > 1) {
        snprintf(text + length, USAGE_TEXT_BYTES - length, ", %" PRIu32 " %s", count, what);
    }
}

static void write_usage(char *text, uint32_t usage, const struct webgpu_texture *texture)
{
    /* From the lowest bit up. */
    static const char *const buffer_flags[] = {"MAP_READ", "MAP_WRITE",     "COPY_SRC", "COPY_DST",
                                               "INDEX",    "VERTEX",        "UNIFORM",  "STORAGE",
                                               "INDIRECT", "QUERY_RESOLVE", NULL};
    static const char *const texture_flags[] = {"COPY_SRC",
                                                "COPY_DST",
                                                "TEXTURE_BINDING",
                                                "STORAGE_BINDING",
                                                "RENDER_ATTACHMENT",
                                                "TRANSIENT_ATTACHMENT",
                                                NULL};
    int length = snprintf(text, USAGE_TEXT_BYTES, texture ? "texture" : "buffer");
    char separator = ' ';
    for (const char *const *flag = texture ? texture_flags : buffer_flags; *flag; flag++) {
        if (usage & 1) {
            length += snprintf(text + length, USAGE_TEXT_BYTES - (size_t)length, "%c%s", separator,
                               *flag);
            separator = '|';
        }
        usage >>= 1;
    }
    if (texture) {
        append_count(text, texture->mip_levels, "mip levels");
        append_count(text, texture->samples, "samples");
    }
}

format_ref webgpu_usage(struct record *record, uint32_t usage, const struct webgpu_texture *texture)
{
    uint64_t key = hash_word(USAGE_SEED, usage);
    if (texture) {
        key = hash_word(hash_word(key, texture->mip_levels), texture->samples);
    }
    format_ref ref = record_recall(record, key);
    if (!ref) {
        char text[USAGE_TEXT_BYTES];
        write_usage(text, usage, texture);
        record_remember(record, key, ref = record_string(record, text));
    }
    return ref;
}
