"""Times a workload on a GPU. With RECORD_HISTORY set, PyTorch records its memory history."""

import os
from collections.abc import Callable

import torch
from timing import measure


def measure_on_gpu(step: Callable[[], object], steps_per_turn: int) -> None:
    if "RECORD_HISTORY" in os.environ:
        torch.cuda.memory._record_memory_history(max_entries=100_000)

    def turn() -> None:
        for _ in range(steps_per_turn):
            step()
        torch.cuda.synchronize()

    measure(turn, steps_per_turn=1)
