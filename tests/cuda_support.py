"""Builds the simulated driver, runtime and NVML, and describes a machine to them."""

import struct
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from harness import BUILD, MIB, ROOT

sys.path.append(str(ROOT / "tests" / "gpu"))

import checks  # noqa: E402
from watching import gpu_of, started  # noqa: E402

__all__ = ["checks", "gpu_of", "started"]

PACKAGES = Path(sysconfig.get_path("purelib"))
SOURCES = ROOT / "tests" / "cuda"
LIBRARIES = BUILD / "simulated-cuda"
# NVIDIA's runtime package lacks the crt folder that its own headers include. Triton's has it.
INCLUDES = [
    f"-isystem{PACKAGES}/nvidia/cu13/include",
    f"-isystem{PACKAGES}/triton/backends/nvidia/include",
]
USERS = 16


def compile_c(output, source, *options):
    command = ["cc", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Werror", *INCLUDES]
    subprocess.run([*command, "-o", output, source, *options], check=True)
    return output


@cache
def build_simulation():
    LIBRARIES.mkdir(exist_ok=True)
    libraries = {
        "libcuda.so.1": ["driver.c"],
        "libnvidia-ml.so.1": ["nvml.c"],
        "libruntime.so": ["runtime.c", "kernels.c"],
    }
    for name, sources in libraries.items():
        # The real driver's calls to itself go through no table that could be patched.
        options = ("-shared", "-fPIC", f"-Wl,-soname,{name},-Bsymbolic")
        compile_c(LIBRARIES / name, *(SOURCES / source for source in sources), *options)


def attach_gpus(box, *, count=1, total=1024, context=0, foreign=0, pid_offset=0):
    """Gives a sandbox's programs GPUs. Sizes are in MiB, and `foreign` may be a list."""
    build_simulation()
    foreign = foreign if isinstance(foreign, list) else [foreign] * count
    content = struct.pack("3Q", count, pid_offset, 0)
    for held in foreign:
        content += struct.pack(f"3Q{16 * USERS}x", total * MIB, context * MIB, held * MIB)
    path = box.folder / "gpus"
    path.write_bytes(content.ljust(4096, b"\0"))
    box.environment.pop("CUDA_VISIBLE_DEVICES", None)
    box.environment |= {"SIMULATED_GPUS": str(path), "LD_LIBRARY_PATH": str(LIBRARIES)}
    box.environment["PYTHONPATH"] += f":{SOURCES}"
