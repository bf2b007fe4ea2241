"""The C and Python interfaces, the report, and what a run costs before it does any work."""

import sys
from collections.abc import Iterator

from benchmark import (
    BUILD,
    MEMTALLY,
    RUN,
    Figure,
    median_of,
    milliseconds,
    numbers,
    scratch_environment,
)

KEEP = "import torch; kept = [torch.empty(1 + n % 500) for n in range({})]\n"
QUERY = """
import memtally, timeit
for _ in range(15):
    print(timeit.timeit("ask()", "from memtally import get_memory_allocated as ask") * 1000)
"""
RESIDENT = "print(int(open('/proc/self/statm').read().split()[1]) / 256)"


def measure() -> Iterator[Figure]:
    with scratch_environment() as environment:
        for live, threads, goal in ((10_000, 1, 20), (1_000_000, 1, None), (5_000, 2, None)):
            samples = numbers([BUILD / "bench" / "track", str(live), str(threads)], environment)
            where = f", in each of {threads} threads" if threads > 1 else ""
            yield median_of(f"Track plus untrack from C, {live:,} live{where}", samples, "ns", goal)

        for live, goal in ((10_000, 50), (1_000_000, 1000)):
            samples = numbers([*RUN, sys.executable, "-c", KEEP.format(live) + QUERY], environment)
            yield median_of(f"get_memory_allocated(), {live:,} tensors", samples, "ns", 100)
            samples = [milliseconds([MEMTALLY, "report"], environment) for _ in range(9)]
            yield median_of(f"`report`, {live:,} tensors", samples, "ms", goal)

        for source in ("pass", "import torch"):
            program = [sys.executable, "-c", source]
            samples = [
                milliseconds([*RUN, *program], environment) - milliseconds(program, environment)
                for _ in range(15)
            ]
            yield median_of(
                f"Added to the start and end of `python -c '{source}'`", samples, "ms", 50
            )

        program = [sys.executable, "-c", KEEP.format(10_000) + RESIDENT]
        samples = [
            numbers([*RUN, *program], environment)[0] - numbers(program, environment)[0]
            for _ in range(5)
        ]
        yield median_of("Added resident memory, 10,000 tensors", samples, "MiB", 8)
