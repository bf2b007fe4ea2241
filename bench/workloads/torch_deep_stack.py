"""The worst case, made worse: tiny allocations under 100 Python frames, outside any module."""

import torch
from timing import measure

torch.set_num_threads(1)
x = torch.ones(16)


def step(depth: int = 100) -> None:
    if depth:
        return step(depth - 1)
    for _ in range(1000):
        x + x


measure(step, steps_per_turn=40)
