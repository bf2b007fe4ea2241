/* Compiles only if the hooks' declarations agree with the real header. It prints the formats. */
#include <stdio.h>

#include "capture/webgpu/abi.h"
#include "capture/webgpu/describe.h"
#include "webgpu.h"

#define EQUAL(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours)
#define FIELD(ours, field, theirs, their_field)                                                    \
    EQUAL(offsetof(struct webgpu_##ours, field), offsetof(WGPU##theirs, their_field));             \
    EQUAL(sizeof((struct webgpu_##ours *)0)->field, sizeof((WGPU##theirs *)0)->their_field)

EQUAL(WEBGPU_STATUS_SUCCESS, WGPUPopErrorScopeStatus_Success);
EQUAL(WEBGPU_CALLBACK_SPONTANEOUS, WGPUCallbackMode_AllowSpontaneous);
EQUAL(WEBGPU_DIMENSION_3D, WGPUTextureDimension_3D);
EQUAL(WEBGPU_FILTER_VALIDATION, WGPUErrorFilter_Validation);
EQUAL(WEBGPU_FILTER_OUT_OF_MEMORY, WGPUErrorFilter_OutOfMemory);
EQUAL(WEBGPU_NO_ERROR, WGPUErrorType_NoError);
EQUAL(WEBGPU_VALIDATION, WGPUErrorType_Validation);
EQUAL(WEBGPU_OUT_OF_MEMORY, WGPUErrorType_OutOfMemory);
EQUAL(sizeof(struct webgpu_future), sizeof(WGPUFuture));
EQUAL(sizeof(struct webgpu_callback_info), sizeof(WGPURequestDeviceCallbackInfo));
EQUAL(sizeof(struct webgpu_callback_info), sizeof(WGPUPopErrorScopeCallbackInfo));
EQUAL(sizeof(struct webgpu_device_descriptor), sizeof(WGPUDeviceDescriptor));
EQUAL(sizeof(struct webgpu_bind_group_entry), sizeof(WGPUBindGroupEntry));
FIELD(text, length, StringView, length);
FIELD(callback_info, callback.second, PopErrorScopeCallbackInfo, userdata2);
FIELD(device_descriptor, lost.callback.function, DeviceDescriptor, deviceLostCallbackInfo.callback);
FIELD(device_descriptor, uncaptured.function, DeviceDescriptor,
      uncapturedErrorCallbackInfo.callback);
FIELD(buffer_descriptor, label, BufferDescriptor, label);
FIELD(buffer_descriptor, usage, BufferDescriptor, usage);
FIELD(buffer_descriptor, size, BufferDescriptor, size);
FIELD(texture_descriptor, label, TextureDescriptor, label);
FIELD(texture_descriptor, usage, TextureDescriptor, usage);
FIELD(texture_descriptor, dimension, TextureDescriptor, dimension);
FIELD(texture_descriptor, width, TextureDescriptor, size.width);
FIELD(texture_descriptor, height, TextureDescriptor, size.height);
FIELD(texture_descriptor, depth_or_layers, TextureDescriptor, size.depthOrArrayLayers);
FIELD(texture_descriptor, format, TextureDescriptor, format);
FIELD(texture_descriptor, mip_levels, TextureDescriptor, mipLevelCount);
FIELD(texture_descriptor, samples, TextureDescriptor, sampleCount);
FIELD(bind_group_entry, buffer, BindGroupEntry, buffer);
FIELD(bind_group_entry, view, BindGroupEntry, textureView);
FIELD(bind_group_descriptor, entry_count, BindGroupDescriptor, entryCount);
FIELD(bind_group_descriptor, entries, BindGroupDescriptor, entries);

int main(void)
{
    for (uint32_t number = 1; webgpu_format_numbered(number); number++) {
        puts(webgpu_format_numbered(number)->name);
    }
    return 0;
}
