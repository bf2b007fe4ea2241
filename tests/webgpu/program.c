/* Runs one scenario on wgpu-native, prints what the program itself saw, and kills itself. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "wgpu.h"

#define MIB (UINT64_C(1) << 20)
#define TEXT(text) ((WGPUStringView){text, WGPU_STRLEN})

static WGPUAdapter adapter;
static WGPUDevice device;

static void on_adapter(WGPURequestAdapterStatus status, WGPUAdapter found, WGPUStringView message,
                       void *first, void *second)
{
    adapter = found;
}

static void on_device(WGPURequestDeviceStatus status, WGPUDevice made, WGPUStringView message,
                      void *place, void *second)
{
    *(WGPUDevice *)place = made;
}

static void on_error(const WGPUDevice *source, WGPUErrorType type, WGPUStringView message,
                     void *first, void *second)
{
    printf("uncaptured %d %s %s\n", type, (char *)first, (char *)second);
}

static void on_lost(const WGPUDevice *source, WGPUDeviceLostReason reason, WGPUStringView message,
                    void *first, void *second)
{
}

static void on_pop(WGPUPopErrorScopeStatus status, WGPUErrorType type, WGPUStringView message,
                   void *name, void *second)
{
    printf("scope %s %d %s\n", (char *)name, type, message.length ? "explained" : "silent");
}

static void pop(char *name)
{
    wgpuDevicePopErrorScope(device, (WGPUPopErrorScopeCallbackInfo){
                                        NULL, WGPUCallbackMode_AllowSpontaneous, on_pop, name});
}

static WGPUDevice open_device(int has_callback)
{
    WGPUDevice made = NULL;
    WGPUFeatureName feature = WGPUFeatureName_TextureCompressionBC;
    WGPUDeviceDescriptor descriptor = {
        .requiredFeatureCount = 1,
        .requiredFeatures = &feature,
        .deviceLostCallbackInfo = {NULL, WGPUCallbackMode_AllowSpontaneous, on_lost},
        .uncapturedErrorCallbackInfo = {NULL, has_callback ? on_error : NULL, "one", "two"},
    };
    wgpuAdapterRequestDevice(
        adapter, &descriptor,
        (WGPURequestDeviceCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, on_device, &made});
    return made;
}

static WGPUBuffer buffer(const char *label, uint64_t size, WGPUBufferUsage usage)
{
    WGPUBufferDescriptor descriptor = {.label = TEXT(label), .usage = usage, .size = size};
    return wgpuDeviceCreateBuffer(device, &descriptor); /* the buffers' line */
}

static WGPUTexture texture(const char *label, WGPUTextureFormat format, WGPUExtent3D size,
                           WGPUTextureDimension dimension, uint32_t levels, uint32_t samples)
{
    WGPUTextureUsage usage =
        samples > 1 ? WGPUTextureUsage_RenderAttachment : WGPUTextureUsage_TextureBinding;
    return wgpuDeviceCreateTexture(device,
                                   &(WGPUTextureDescriptor){NULL, TEXT(label), usage, dimension,
                                                            size, format, levels, samples});
}

static WGPUTexture square(const char *label, uint32_t side)
{
    return texture(label, WGPUTextureFormat_RGBA8Unorm, (WGPUExtent3D){side, side, 1},
                   WGPUTextureDimension_2D, 1, 1);
}

static uint64_t mapped_bytes(void)
{
    unsigned long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%lu", &pages) != 1) {
        abort();
    }
    fclose(file);
    return pages * (uint64_t)getpagesize();
}

static void sizes(void)
{
    WGPUTextureDimension flat = WGPUTextureDimension_2D;
    buffer("weights", 4 * MIB, WGPUBufferUsage_Storage | WGPUBufferUsage_CopyDst);
    texture("mips", WGPUTextureFormat_RGBA16Float, (WGPUExtent3D){64, 16, 3}, flat, 7, 1);
    texture("volume", WGPUTextureFormat_R8Unorm, (WGPUExtent3D){8, 8, 8}, WGPUTextureDimension_3D,
            4, 1);
    texture("blocks", WGPUTextureFormat_BC1RGBAUnorm, (WGPUExtent3D){16, 16, 1}, flat, 5, 1);
    texture("samples", WGPUTextureFormat_Depth32Float, (WGPUExtent3D){32, 32, 1}, flat, 1, 4);
}

static WGPUBindGroup bind(WGPUBuffer uniform)
{
    WGPUBindGroupLayoutEntry place = {.visibility = WGPUShaderStage_Compute,
                                      .buffer = {.type = WGPUBufferBindingType_Uniform}};
    WGPUBindGroupLayout layout = wgpuDeviceCreateBindGroupLayout(
        device, &(WGPUBindGroupLayoutDescriptor){.entryCount = 1, .entries = &place});
    WGPUBindGroupEntry entry = {.buffer = uniform, .size = 16};
    WGPUBindGroup group = wgpuDeviceCreateBindGroup(
        device, &(WGPUBindGroupDescriptor){.layout = layout, .entryCount = 1, .entries = &entry});
    wgpuBufferRelease(uniform);
    return group;
}

static WGPURenderBundle bundle(WGPUBuffer vertices)
{
    WGPUTextureFormat format = WGPUTextureFormat_RGBA8Unorm;
    WGPURenderBundleEncoder encoder = wgpuDeviceCreateRenderBundleEncoder(
        device, &(WGPURenderBundleEncoderDescriptor){
                    .colorFormatCount = 1, .colorFormats = &format, .sampleCount = 1});
    wgpuRenderBundleEncoderSetVertexBuffer(encoder, 0, vertices, 0, 16);
    WGPURenderBundle made = wgpuRenderBundleEncoderFinish(encoder, NULL);
    wgpuRenderBundleEncoderRelease(encoder);
    wgpuBufferRelease(vertices);
    return made;
}

static void references(void)
{
    WGPUBuffer shared = buffer("kept by a reference", 256, WGPUBufferUsage_Storage);
    wgpuBufferAddRef(shared);
    wgpuBufferRelease(shared);

    WGPUBuffer released = buffer("released twice", 256, WGPUBufferUsage_Storage);
    wgpuBufferAddRef(released);
    wgpuBufferRelease(released);
    wgpuBufferRelease(released);

    WGPUBuffer destroyed = buffer("destroyed", 256, WGPUBufferUsage_Storage);
    wgpuBufferAddRef(destroyed);
    wgpuBufferDestroy(destroyed);

    bind(buffer("kept by a bind group", 256, WGPUBufferUsage_Uniform));
    wgpuBindGroupRelease(bind(buffer("unbound", 256, WGPUBufferUsage_Uniform)));
    bundle(buffer("kept by a bundle", 256, WGPUBufferUsage_Vertex));
    wgpuRenderBundleRelease(bundle(buffer("unbundled", 256, WGPUBufferUsage_Vertex)));

    WGPUTexture viewed = square("kept by a view", 8);
    wgpuTextureCreateView(viewed, NULL);
    wgpuTextureRelease(viewed);

    /* The driver's own behaviour: large enough to get a mapping to itself. */
    WGPUTexture large = square("unviewed", 8192);
    WGPUTextureView view = wgpuTextureCreateView(large, NULL);
    uint64_t before = mapped_bytes();
    wgpuTextureRelease(large);
    wgpuDevicePoll(device, 1, NULL);
    printf("freed with the texture: %d\n", mapped_bytes() + 100 * MIB < before);
    wgpuTextureViewRelease(view);
    wgpuDevicePoll(device, 1, NULL);
    printf("freed with the view: %d\n", mapped_bytes() + 100 * MIB < before);
}

static void errors(void)
{
    WGPUBufferUsage invalid = WGPUBufferUsage_MapRead | WGPUBufferUsage_Storage;
    buffer("uncaptured", 256, invalid);
    wgpuDevicePushErrorScope(device, WGPUErrorFilter_Validation);
    wgpuDevicePushErrorScope(device, WGPUErrorFilter_OutOfMemory);
    buffer("scoped", 256, invalid);
    buffer("valid", 256, WGPUBufferUsage_Storage);
    wgpuDevicePushErrorScope(device, WGPUErrorFilter_Validation);
    pop("innermost");
    pop("memory");
    pop("outermost");
    square("empty", 0);
}

static void exhaust(void)
{
    buffer("holder", MIB, WGPUBufferUsage_Storage);
    uint64_t limit = mapped_bytes() + 100 * MIB;
    setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit});
    buffer("too much", 250 * MIB, WGPUBufferUsage_Storage);
}

static void exhaust_in_scope(void)
{
    wgpuDevicePushErrorScope(device, WGPUErrorFilter_Validation);
    wgpuDevicePushErrorScope(device, WGPUErrorFilter_OutOfMemory);
    exhaust();
    pop("memory");
    pop("validation");
}

static void over_limit(void)
{
    buffer("huge", UINT64_C(1) << 50, WGPUBufferUsage_Storage);
}

static void devices(void)
{
    buffer("first", 256, WGPUBufferUsage_Storage);
    wgpuDeviceRelease(device);
    device = open_device(1);
    buffer("second", 512, WGPUBufferUsage_Storage);
    wgpuDeviceDestroy(device);
}

static void *churn(void *unused)
{
    for (int round = 0; round < 500; round++) {
        WGPUBuffer made = buffer("churn", 64, WGPUBufferUsage_Storage);
        if (round % 100) {
            wgpuBufferRelease(made);
        }
    }
    return NULL;
}

static void threads(void)
{
    pthread_t running[4];
    wgpuDevicePushErrorScope(device, WGPUErrorFilter_Validation);
    for (int at = 0; at < 4; at++) {
        pthread_create(&running[at], NULL, churn, NULL);
    }
    for (int at = 0; at < 4; at++) {
        pthread_join(running[at], NULL);
    }
    pop("threads");
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"sizes", sizes},     {"references", references},
                     {"errors", errors},   {"exhaust", exhaust},
                     {"devices", devices}, {"exhaust_in_scope", exhaust_in_scope},
                     {"threads", threads}, {"over_limit", over_limit}};
    setbuf(stdout, NULL);
    wgpuInstanceRequestAdapter(
        wgpuCreateInstance(NULL), NULL,
        (WGPURequestAdapterCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, on_adapter});
    device = open_device(count < 3);
    for (size_t at = 0; at < sizeof scenarios / sizeof *scenarios; at++) {
        if (strcmp(arguments[1], scenarios[at].name) == 0) {
            scenarios[at].run();
        }
    }
    raise(SIGKILL);
}
