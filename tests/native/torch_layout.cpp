// Compiled against PyTorch's own headers, with access control off: checks layout.h.
#include <c10/core/TensorImpl.h>

#include "capture/torch/layout.h"

#define SAME(ours, our_field, theirs, their_field)                                                 \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field))
SAME(torch_tensor_body, storage, c10::TensorImpl, storage_);
SAME(torch_storage, pointer, c10::StorageImpl, data_ptr_);
SAME(torch_storage, bytes, c10::StorageImpl, size_bytes_);
SAME(torch_data_pointer, data, c10::DataPtr, ptr_.data_);
SAME(torch_data_pointer, deleter, c10::DataPtr, ptr_.ctx_);
SAME(torch_data_pointer, device_type, c10::DataPtr, device_.type_);
SAME(torch_data_pointer, device_index, c10::DataPtr, device_.index_);
static_assert(sizeof(torch_data_pointer) == sizeof(c10::DataPtr));
static_assert(TORCH_DEVICE_CPU == int(c10::kCPU) && TORCH_DEVICE_CUDA == int(c10::kCUDA));
