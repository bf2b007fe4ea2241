"""What the supervisor costs."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmark import (
    MEMTALLY,
    Figure,
    median_of,
    milliseconds,
    output_of,
    scratch_environment,
    spread,
)

SECONDS = 10

# Each worker keeps changing its arrays and its resident memory, so no sample can be skipped.
WORKERS = """
import os, random, sys, time, torch
for _ in range(int(sys.argv[1]) - 1):
    if not os.fork():
        break
else:
    print(flush=True)
torch.set_num_threads(1)
kept = [torch.ones(1000) for _ in range(1000)]
end = time.monotonic() + float(sys.argv[2])
while time.monotonic() < end:
    kept[random.randrange(30)] = torch.ones(random.randrange(1 << 19))
    time.sleep(0.02)
os._exit(0)
"""

# mmap and munmap need the lock that reading a process's pages takes.
LARGE = """
import mmap, sys, time
kept = b"x" * (10 << 30)
longest, end = 0.0, time.monotonic() + float(sys.argv[1])
while (before := time.monotonic()) < end:
    mmap.mmap(-1, 4096).close()
    longest = max(longest, time.monotonic() - before)
print(longest * 1e3)
"""


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def supervising(processes: int) -> Iterator[Figure]:
    program = [sys.executable, "-c", WORKERS, str(processes), str(3 * SECONDS + 2)]
    with (
        scratch_environment() as environment,
        subprocess.Popen(
            [MEMTALLY, "run", "-q", *program], env=environment, stdout=subprocess.PIPE
        ) as run,
    ):
        assert run.stdout
        run.stdout.readline()
        shares = []
        for _ in range(3):
            before = cpu_seconds(run.pid)
            time.sleep(SECONDS)
            shares.append(100 * (cpu_seconds(run.pid) - before) / SECONDS)
        memory = peak_mib(run.pid)
    what = f"{processes} PyTorch process{'es' if processes > 1 else ''}"
    yield median_of(f"Supervisor's share of a core, {what}", shares, "%", 1)
    yield Figure(f"Supervisor's resident memory, {what}", memory, "MiB", 0, 10)


def added_to_start() -> Figure:
    """With a full directory of runs, so that each start prunes one."""
    program = [sys.executable, "-Sc", "pass"]
    watched = [str(MEMTALLY), "run", *program]
    with scratch_environment() as environment:
        added = [
            milliseconds(watched, environment) - milliseconds(program, environment)
            for _ in range(140)
        ]
    return median_of("Added to a command's start and end, 100 runs kept", added[100:], "ms", 50)


def longest_stall() -> Figure:
    program = [sys.executable, "-c", LARGE, "5"]
    with scratch_environment() as environment:
        watched = [float(output_of([MEMTALLY, "run", *program], environment)) for _ in range(3)]
        plain = statistics.median(float(output_of(program, environment)) for _ in range(3))
    return Figure(
        "Longest mmap and munmap with 10 GiB resident",
        statistics.median(watched),
        "ms",
        spread(watched),
        note=f"{plain:.2g} ms unwatched",
    )


def measure() -> Iterator[Figure]:
    yield added_to_start()
    yield from supervising(1)
    yield from supervising(33)
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 14 << 30:
        yield longest_stall()
