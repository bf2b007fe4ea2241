"""What `memtally run` costs a PyTorch program."""

from collections.abc import Iterator

from benchmark import Figure, added_time


def measure() -> Iterator[Figure]:
    yield added_time("torch_train.py", goal=1)
    yield added_time("torch_decode.py", share=1 / 20)
    yield added_time("torch_tiny_ops.py", share=1 / 20)
