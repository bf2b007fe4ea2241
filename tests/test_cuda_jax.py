"""JAX's real CUDA plugin, from PyPI, on the simulated driver."""

from cuda_support import attach_gpus, checks, started


def test_arrays_pool_and_driver_agree_with_memory_stats(box):
    attach_gpus(box, total=256, context=36)
    with started(box, "jax_arrays.py", "copy") as program:
        assert checks.compare_with_jax(program)["where"] == "cuda:0"
