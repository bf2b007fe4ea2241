"""What the benchmarks in figures/ share. Each of those has a `measure()` that yields Figures."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import overhead

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
MEMTALLY = BUILD / "bin" / "memtally"
WORKLOADS = ROOT / "bench" / "workloads"
LAUNCHES = int(os.environ.get("LAUNCHES", "7"))
TURNS = int(os.environ.get("TURNS", "20"))


@dataclass
class Figure:
    """A measurement. It meets its goal when it is no greater, or no less if `at_least`."""

    what: str
    value: float
    unit: str
    noise: float
    goal: float | None = None
    at_least: bool = False
    note: str = ""


def spread(samples: Sequence[float]) -> float:
    """Half the interquartile range."""
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / 2


def median_of(what: str, samples: Sequence[float], unit: str, goal: float | None = None) -> Figure:
    return Figure(what, statistics.median(samples), unit, spread(samples), goal)


@contextmanager
def scratch_environment() -> Iterator[dict[str, str]]:
    """An environment with an empty directory of runs, in which the built package imports."""
    with tempfile.TemporaryDirectory() as runs:
        yield {
            **os.environ,
            "MEMTALLY_DIR": runs,
            "PYTHONPATH": str(BUILD / "python"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }


def output_of(command: Sequence[str | Path], environment: dict[str, str]) -> str:
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


def added_time(workload: str, goal: float | None = None, share: float | None = None) -> Figure:
    """The percentage that `memtally run` adds to a workload, beside memray in the same run.

    The goal is `goal` percent, or `share` of what memray adds. The noise is the larger of the
    spread between launches and what a second plain run seems to add to the first.
    """
    wrappers = [
        "{python}",
        f"{MEMTALLY} run --quiet -- {{python}}",
        "{python} -m memray run -qfo {tmp}/memray.bin",
    ]
    launches = [
        overhead.launch(str(WORKLOADS / workload), wrappers, TURNS) for _ in range(LAUNCHES)
    ]
    plain, ours, memray = (
        [100 * (r - 1) for r in ratios] for ratios in zip(*launches, strict=True)
    )
    peer = statistics.median(memray)
    return Figure(
        f"Time added to {workload}",
        statistics.median(ours),
        "%",
        max(spread(ours), abs(statistics.median(plain))),
        peer * share if share else goal,
        note=f"memray adds {peer:.1f}%",
    )
