"""The report's time and memory, also in the worst case, where no two buffers share a group."""

import os
import subprocess
import time
from collections.abc import Iterator

from benchmark import BUILD, MEMTALLY, Figure, median_of, scratch_environment

CASES = (
    ("10,000 buffers, all distinct", 10_000, 10_000, 50),
    ("a million buffers in 1,000 groups", 1_000_000, 1_000, 1000),
    ("a million buffers, all distinct", 1_000_000, 1_000_000, 1000),
)


def milliseconds_and_mib(environment: dict[str, str]) -> tuple[float, float]:
    start = time.perf_counter()
    with subprocess.Popen(
        [MEMTALLY, "report"], env=environment, stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("memtally report failed")
    return 1000 * (time.perf_counter() - start), usage.ru_maxrss / 1024


def measure() -> Iterator[Figure]:
    for name, count, shapes, goal in CASES:
        with scratch_environment() as environment:
            command = [str(BUILD / "bench" / "fill_record"), str(count), str(shapes)]
            subprocess.run(command, env=environment, check=False)
            times, peaks = zip(*(milliseconds_and_mib(environment) for _ in range(5)), strict=True)
        yield median_of(f"report, {name}", times, "ms", goal)
        if count == 1_000_000:
            yield median_of(f"report's peak memory, {name}", peaks, "MiB", 300)
