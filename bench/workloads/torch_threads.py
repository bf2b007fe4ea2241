"""Tiny allocations from four threads, none of which the record's lock can favour."""

from concurrent.futures import ThreadPoolExecutor

import torch
from timing import measure

torch.set_num_threads(1)
x = torch.ones(16)
pool = ThreadPoolExecutor(4)


def work(count: int) -> None:
    for _ in range(count):
        x + x


measure(lambda: list(pool.map(work, [1000] * 4)), steps_per_turn=10)
