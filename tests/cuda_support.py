"""Builds the simulated driver, runtime and NVML, and describes a machine to them."""

import os
import struct
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from harness import BUILD, MIB, ROOT, Sandbox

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
# JAX's CUDA plugin is kept out of the environment, where every use of JAX would load it.
JAX_PLUGIN = Path(sys.prefix) / "jax-cuda"
USERS = 16


def compile_c(output, source, *options):
    command = ["cc", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Werror", *INCLUDES]
    subprocess.run([*command, "-o", output, source, *options], check=True)
    return output


@cache
def build_simulation():
    (LIBRARIES / "xla").mkdir(parents=True, exist_ok=True)
    libraries = {
        "libcuda.so.1": ["driver.c", "driver_device.c"],
        "libnvidia-ml.so.1": ["nvml.c"],
        "libruntime.so": ["runtime.c", "kernels.c"],
        # XLA opens cudart by this name.
        "xla/libcudart.so.13": ["runtime.c"],
    }
    for name, sources in libraries.items():
        # The real driver's calls to itself go through no table that could be patched.
        options = ("-shared", "-fPIC", f"-Wl,-soname,{Path(name).name},-Bsymbolic")
        # Tests in another process may be using the library.
        fresh = LIBRARIES / f"{name}.{os.getpid()}"
        compile_c(fresh, *(SOURCES / source for source in sources), *options)
        fresh.replace(LIBRARIES / name)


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
    box.environment["PYTHONPATH"] += f":{SOURCES}:{JAX_PLUGIN}"
    box.environment["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"


# Runs a command with a simulated GPU of 16 GiB.
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder))
        sandbox.environment["PYTHONPATH"] = folder
        attach_gpus(sandbox, total=16384, context=36)
        sys.exit(subprocess.run(sys.argv[1:], env=sandbox.environment).returncode)
