/* Hooks on everything that keeps a buffer or a texture alive, or lets it go. */
#include "capture/webgpu/webgpu.h"

/* Each tells the table first: after the real call, another thread may get the same address. */
#define ON_HANDLE(name, action)                                                                    \
    void (*real_##name)(void *handle);                                                             \
    static void hook_##name(void *handle)                                                          \
    {                                                                                              \
        action(handle);                                                                            \
        real_##name(handle);                                                                       \
    }

#define COUNTED_TYPES(X)                                                                           \
    X(Buffer) X(Texture) X(TextureView) X(BindGroup) X(RenderBundleEncoder) X(RenderBundle)
#define DEFINE_COUNTING(type)                                                                      \
    ON_HANDLE(wgpu##type##AddRef, handles_add_reference)                                           \
    ON_HANDLE(wgpu##type##Release, handles_release)

COUNTED_TYPES(DEFINE_COUNTING)
ON_HANDLE(wgpuBufferDestroy, handles_destroy)
ON_HANDLE(wgpuTextureDestroy, handles_destroy)

/* For a call that makes a user out of its first argument. A device is not in the table. */
#define MAKES_USER(name)                                                                           \
    static void *(*real_##name)(void *source, const void *descriptor);                             \
    static void *hook_##name(void *source, const void *descriptor)                                 \
    {                                                                                              \
        void *user = real_##name(source, descriptor);                                              \
        handles_add_user(user);                                                                    \
        handles_add_use(user, source);                                                             \
        return user;                                                                               \
    }

MAKES_USER(wgpuTextureCreateView)
MAKES_USER(wgpuDeviceCreateRenderBundleEncoder)
MAKES_USER(wgpuRenderBundleEncoderFinish)

static void *(*real_wgpuDeviceCreateBindGroup)(void *, const struct webgpu_bind_group_descriptor *);

static void *hook_wgpuDeviceCreateBindGroup(void *device,
                                            const struct webgpu_bind_group_descriptor *descriptor)
{
    void *group = real_wgpuDeviceCreateBindGroup(device, descriptor);
    handles_add_user(group);
    for (size_t at = 0; at < descriptor->entry_count; at++) {
        handles_add_use(group, descriptor->entries[at].buffer);
        handles_add_use(group, descriptor->entries[at].view);
    }
    return group;
}

/* After the encoder, each takes at most four words, of which one is a handle. */
#define ENCODES(name, used)                                                                        \
    static void (*real_##name)(void *, uintptr_t, uintptr_t, uintptr_t, uintptr_t);                \
    static void hook_##name(void *encoder, uintptr_t first, uintptr_t second, uintptr_t third,     \
                            uintptr_t fourth)                                                      \
    {                                                                                              \
        handles_add_use(encoder, (void *)(used));                                                  \
        real_##name(encoder, first, second, third, fourth);                                        \
    }

ENCODES(wgpuRenderBundleEncoderSetBindGroup, second)
ENCODES(wgpuRenderBundleEncoderSetVertexBuffer, second)
ENCODES(wgpuRenderBundleEncoderSetIndexBuffer, first)
ENCODES(wgpuRenderBundleEncoderDrawIndirect, first)
ENCODES(wgpuRenderBundleEncoderDrawIndexedIndirect, first)

#define LIST(name) HOOK(#name, hook_##name, real_##name),
#define LIST_COUNTING(type) LIST(wgpu##type##AddRef) LIST(wgpu##type##Release)

// clang-format off
static const struct hook hooks[] = {
    COUNTED_TYPES(LIST_COUNTING)
    LIST(wgpuBufferDestroy)
    LIST(wgpuTextureDestroy)
    LIST(wgpuTextureCreateView)
    LIST(wgpuDeviceCreateBindGroup)
    LIST(wgpuDeviceCreateRenderBundleEncoder)
    LIST(wgpuRenderBundleEncoderFinish)
    LIST(wgpuRenderBundleEncoderSetBindGroup)
    LIST(wgpuRenderBundleEncoderSetVertexBuffer)
    LIST(wgpuRenderBundleEncoderSetIndexBuffer)
    LIST(wgpuRenderBundleEncoderDrawIndirect)
    LIST(wgpuRenderBundleEncoderDrawIndexedIndirect)
};
// clang-format on

const struct webgpu_hooks webgpu_reference_hooks = {hooks, CAPTURE_COUNT(hooks)};
