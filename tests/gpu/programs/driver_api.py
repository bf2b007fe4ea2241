"""The CUDA driver through ctypes, which finds each function with dlsym."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64

MIB = 1 << 20
library = ctypes.CDLL("libcuda.so.1")


def attempt(name, *arguments):
    words = [c_uint64(word) if isinstance(word, int) else word for word in arguments]
    return getattr(library, name)(*words)


def call(name, *arguments):
    result = attempt(name, *arguments)
    assert result == 0, f"{name} returned {result}"


def make(name, *arguments):
    """Calls a function whose first argument receives an address or a handle."""
    made = c_uint64()
    call(name, byref(made), *arguments)
    return made.value


def use_device(device=0):
    call("cuInit", 0)
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", device))


def free_bytes():
    free, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value


def on_device(device):
    """A CUmemAllocationProp or CUmemPoolProps."""
    return (c_int * 32)(1, 0, 1, device)
