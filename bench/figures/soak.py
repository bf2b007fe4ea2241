"""What ten times the length does to a run in which nothing repeats."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmark import MEMTALLY, RUN, WORKLOADS, Figure, milliseconds, scratch_environment

EPOCHS = 200


def soak(epochs: int) -> dict[tuple[str, str], float]:
    program = [sys.executable, str(WORKLOADS / "soak.py"), str(epochs)]
    with scratch_environment() as environment:
        (plain, _), (watched, supervisor) = (
            map(int, subprocess.run(command, env=environment, capture_output=True).stdout.split())
            for command in (program, [*RUN, *program])
        )
        files = [path for path in Path(environment["MEMTALLY_DIR"]).rglob("*") if path.is_file()]
        return {
            ("the run's files", "MiB"): sum(path.stat().st_size for path in files) / 2**20,
            ("private memory added to the program", "MiB"): (watched - plain) / 1024,
            ("the supervisor's private memory", "MiB"): supervisor / 1024,
            ("`report`", "ms"): statistics.median(
                milliseconds([MEMTALLY, "report"], environment) for _ in range(15)
            ),
        }


def measure() -> Iterator[Figure]:
    short = soak(EPOCHS)
    for (what, unit), value in soak(10 * EPOCHS).items():
        note = f"{short[what, unit]:.1f} {unit} after {EPOCHS}"
        yield Figure(f"After {10 * EPOCHS:,} epochs: {what}", value, unit, None, note=note)
