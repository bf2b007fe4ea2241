/* The texture formats of the WebGPU standard, in the order in which webgpu.h numbers them. */
#include <string.h>

#include "capture/webgpu/describe.h"

// clang-format off
#define PLAIN(name, bytes) {name, bytes, 1, 1}
#define NORMALISED(name, bytes) PLAIN(name "unorm", bytes), PLAIN(name "snorm", bytes)
#define INTEGER(name, bytes) PLAIN(name "uint", bytes), PLAIN(name "sint", bytes)
#define SRGB(name, bytes, width, height) \
    {name "unorm", bytes, width, height}, {name "unorm-srgb", bytes, width, height}
#define SIGNED(name, bytes) {name "unorm", bytes, 4, 4}, {name "snorm", bytes, 4, 4}
#define ASTC(width, height) SRGB("astc-" #width "x" #height "-", 16, width, height)

static const struct webgpu_format formats[] = {
    NORMALISED("r8", 1), INTEGER("r8", 1),
    NORMALISED("r16", 2), INTEGER("r16", 2), PLAIN("r16float", 2),
    NORMALISED("rg8", 2), INTEGER("rg8", 2),
    PLAIN("r32float", 4), INTEGER("r32", 4),
    NORMALISED("rg16", 4), INTEGER("rg16", 4), PLAIN("rg16float", 4),
    SRGB("rgba8", 4, 1, 1), PLAIN("rgba8snorm", 4), INTEGER("rgba8", 4), SRGB("bgra8", 4, 1, 1),
    PLAIN("rgb10a2uint", 4), PLAIN("rgb10a2unorm", 4),
    PLAIN("rg11b10ufloat", 4), PLAIN("rgb9e5ufloat", 4),
    PLAIN("rg32float", 8), INTEGER("rg32", 8),
    NORMALISED("rgba16", 8), INTEGER("rgba16", 8), PLAIN("rgba16float", 8),
    PLAIN("rgba32float", 16), INTEGER("rgba32", 16),
    /* The standard leaves the layout of most of these to the driver. This is the least it needs. */
    PLAIN("stencil8", 1), PLAIN("depth16unorm", 2), PLAIN("depth24plus", 4),
    PLAIN("depth24plus-stencil8", 4), PLAIN("depth32float", 4), PLAIN("depth32float-stencil8", 5),
    SRGB("bc1-rgba-", 8, 4, 4), SRGB("bc2-rgba-", 16, 4, 4), SRGB("bc3-rgba-", 16, 4, 4),
    SIGNED("bc4-r-", 8), SIGNED("bc5-rg-", 16),
    {"bc6h-rgb-ufloat", 16, 4, 4}, {"bc6h-rgb-float", 16, 4, 4}, SRGB("bc7-rgba-", 16, 4, 4),
    SRGB("etc2-rgb8", 8, 4, 4), SRGB("etc2-rgb8a1", 8, 4, 4), SRGB("etc2-rgba8", 16, 4, 4),
    SIGNED("eac-r11", 8), SIGNED("eac-rg11", 16),
    ASTC(4, 4), ASTC(5, 4), ASTC(5, 5), ASTC(6, 5), ASTC(6, 6), ASTC(8, 5), ASTC(8, 6),
    ASTC(8, 8), ASTC(10, 5), ASTC(10, 6), ASTC(10, 8), ASTC(10, 10), ASTC(12, 10), ASTC(12, 12),
};
// clang-format on

enum { FORMAT_COUNT = sizeof formats / sizeof *formats };

const struct webgpu_format *webgpu_format_named(const char *name)
{
    for (size_t at = 0; at < FORMAT_COUNT; at++) {
        if (strcmp(formats[at].name, name) == 0) {
            return &formats[at];
        }
    }
    return NULL;
}

const struct webgpu_format *webgpu_format_numbered(uint32_t number)
{
    return number >= 1 && number <= FORMAT_COUNT ? &formats[number - 1] : NULL;
}
