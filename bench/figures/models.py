"""Whole models and awkward programs, which the hooks were not tuned on."""

from collections.abc import Iterator

from benchmark import Figure, added_time


def measure() -> Iterator[Figure]:
    for workload in ("gpt2_generate.py", "resnet_loader.py", "minilm_serve.py"):
        yield added_time(workload, goal=1)
    for workload in ("torch_deep_stack.py", "torch_threads.py"):
        yield added_time(workload)
