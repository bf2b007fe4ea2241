"""The C and Python interfaces, the report, and what a run costs before it does any work."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmark import BUILD, MEMTALLY, Figure, median_of, output_of, scratch_environment

RUN = [str(MEMTALLY), "run", "--quiet", "--"]
KEEP = "import torch; kept = [torch.empty(1 + n % 500) for n in range({})]\n"
QUERY = """
import memtally, timeit
for _ in range(15):
    print(timeit.timeit("ask()", "from memtally import get_memory_allocated as ask") * 1000)
"""
RESIDENT = "print(int(open('/proc/self/statm').read().split()[1]) / 256)"


def numbers(command: Sequence[str | Path], environment: dict[str, str]) -> list[float]:
    return [float(word) for word in output_of(command, environment).split()]


def milliseconds(command: Sequence[str | Path], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - start)


def measure() -> Iterator[Figure]:
    with scratch_environment() as environment:
        for live, goal in ((10_000, 20), (1_000_000, None)):
            samples = numbers([BUILD / "bench" / "track", str(live)], environment)
            yield median_of(f"Track plus untrack from C, {live:,} live", samples, "ns", goal)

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
