"""Import this before JAX, and its real CUDA plugin runs on the simulated driver."""

import ctypes
import os

ctypes.CDLL(os.environ["LD_LIBRARY_PATH"] + "/xla/libcudart.so.13")

from jax._src import hardware_utils  # noqa: E402

# JAX looks for /dev/nvidia0.
hardware_utils.has_visible_nvidia_gpu = lambda: True
