"""With this folder on PYTHONPATH, PyTorch's real CUDA code runs on the simulated driver."""

import ctypes

ctypes.CDLL("libruntime.so", ctypes.RTLD_GLOBAL)
