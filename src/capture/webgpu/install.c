#include "capture/capture.h"

const struct runtime webgpu_runtime = {0};
