"""memtally's own declarations, against NVIDIA's headers and PyPI's CUDA wheel of PyTorch."""

import re
import subprocess

import pytest
from cuda_support import INCLUDES, PACKAGES, SOURCES
from harness import ROOT

TORCH = PACKAGES / "torch"


def test_prototypes_and_layouts_match_nvidias_headers():
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}/src", *INCLUDES]
    subprocess.run([*command, SOURCES / "prototypes.cpp"], check=True)


def test_each_version_of_a_hooked_function_has_a_hook():
    hooks = (ROOT / "src/capture/cuda/api.h").read_text()
    hooked = {(name, int(v)) for name, v in re.findall(r"(cu\w+), (\d+)\)", hooks)}
    typedefs = (PACKAGES / "nvidia/cu13/include/cudaTypedefs.h").read_text()
    first = {name: min(v for other, v in hooked if other == name) for name, _ in hooked}
    later = {
        (name, int(version))
        for name, version in re.findall(r"\*PFN_(cu[A-Za-z]+)_v(\d+)\)", typedefs)
        if int(version) >= first.get(name, 1 << 30)
    }
    same_parameters = {("cuDevicePrimaryCtxReset", 11000), ("cuDevicePrimaryCtxRelease", 11000)}
    assert later - same_parameters == hooked


@pytest.mark.parametrize(
    ("library", "words"),
    [
        ("libc10_cuda.so", ["reportMemoryUsageToProfiler", "reportOutOfMemoryToProfiler"]),
        (
            "libtorch_cuda.so",
            [
                *("13empty_generic", "empty_strided_generic", "resize_cuda_"),
                *("resize_bytes_cuda", "set_storage_cuda_"),
            ],
        ),
        ("libtorch_cpu.so", ["initialize_device_threads_pool"]),
        ("libtorch_python.so", ["resize_bytes_cuda"]),
    ],
)
def test_the_wheel_has_the_slots_that_are_patched(library, words):
    sources = "".join(path.read_text() for path in (ROOT / "src/capture/torch").glob("*.c"))
    symbols = re.findall(r'HOOK\(\s*"(\w+)"', re.sub(r'"\s+"', "", sources))
    relocations = subprocess.check_output(["readelf", "-rW", TORCH / "lib" / library], text=True)
    slots = set(re.findall(r"R_X86_64_(?:JUMP_SLOT|GLOB_DAT) +\w+ (\w+)", relocations))
    for word in words:
        (symbol,) = [symbol for symbol in symbols if word in symbol]
        assert symbol in slots
