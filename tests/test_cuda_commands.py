"""The commands behind `make test-gpu` and `make bench-gpu`, on a machine that cannot run them."""

import sys

import pytest
from cuda_support import attach_gpus
from harness import ROOT


@pytest.mark.parametrize("command", ["tests/gpu/run.py", "bench/gpu.py"])
def test_without_a_gpu_they_say_so_and_fail(box, command):
    attach_gpus(box)
    del box.environment["SIMULATED_GPUS"]
    result = box.execute(sys.executable, ROOT / command)
    assert (result.returncode, result.stdout) == (1, "")
    assert (
        result.stderr == "This needs an NVIDIA GPU, and the driver finds none (CUDA error 100).\n"
    )
