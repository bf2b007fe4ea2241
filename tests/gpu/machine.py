"""Names this machine's first visible GPU, or ends with the reason why there is none."""

import ctypes
import subprocess
import sys


def describe_gpu() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"This needs an NVIDIA GPU, and its driver is not installed: {error}")
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if result := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        sys.exit(f"This needs an NVIDIA GPU, and the driver finds none (CUDA error {result}).")
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    return f"{name.value.decode()}, with a driver for CUDA {major}.{minor}"


def require_gpu() -> str:
    """Asks in another process, so that this one holds nothing of the GPU's."""
    result = subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(1)
    return result.stdout.strip()


if __name__ == "__main__":
    print(describe_gpu())
