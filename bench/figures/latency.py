"""The slowest calls, also while the kernel writes the record back to disk."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmark import BUILD, Figure, median_of, scratch_environment


def write_back(folder: str) -> None:
    for path in Path(folder).glob("*/*.record"):
        with path.open() as record:
            os.fdatasync(record)


def measure() -> Iterator[Figure]:
    for forced, when in ((False, ""), (True, ", written back 20 times a second")):
        with (
            scratch_environment() as environment,
            subprocess.Popen(
                BUILD / "bench" / "latency", env=environment, stdout=subprocess.PIPE
            ) as program,
        ):
            while forced and program.poll() is None:
                write_back(environment["MEMTALLY_DIR"])
                time.sleep(0.05)
            times = [float(word) for word in program.communicate()[0].split()]
        yield median_of(f"Track plus untrack, 99.9th percentile{when}", times[::2], "ns")
        longest = [nanoseconds / 1000 for nanoseconds in times[1::2]]
        yield median_of(f"Track plus untrack, longest of 5 million{when}", longest, "µs")
