"""What the benchmarks in figures/ share. Each of those has a `measure()` that yields Figures."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import overhead

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
MEMTALLY = BUILD / "bin" / "memtally"
RUN = [str(MEMTALLY), "run", "--quiet", "--"]
WORKLOADS = ROOT / "bench" / "workloads"
# Every environment of `make` is in the folder "envs" of its cache.
CACHE = Path(sys.prefix).parent.parent
LAUNCHES = int(os.environ.get("LAUNCHES", "7"))
TURNS = int(os.environ.get("TURNS", "20"))
PEERS = {
    "memray": "{python} -m memray run -qfo {tmp}/memray.bin",
    "heaptrack": "heaptrack -o {tmp}/heaptrack {python}",
    "torch.profiler": f"{{python}} {shlex.quote(str(ROOT / 'bench' / 'under_profiler.py'))}",
}
# These add so much that one launch tells it.
SLOW_PEERS = ("heaptrack", "torch.profiler")
PEER_LAUNCHES = int(os.environ.get("PEER_LAUNCHES", "1"))


@dataclass
class Figure:
    """A measurement. It meets its goal when it is no greater, or no less if `at_least`."""

    what: str
    value: float
    unit: str
    noise: float | None
    goal: float | None = None
    at_least: bool = False
    note: str = ""


def spread(samples: Sequence[float]) -> float:
    """Half the interquartile range."""
    if len(samples) < 2:
        return 0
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


def numbers(command: Sequence[str | Path], environment: dict[str, str]) -> list[float]:
    return [float(word) for word in output_of(command, environment).split()]


def milliseconds(command: Sequence[str | Path], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    output_of(command, environment)
    return 1000 * (time.perf_counter() - start)


def milliseconds_and_mib(
    words: Sequence[str | Path], environment: dict[str, str]
) -> tuple[float, float]:
    """The time and the peak memory of a memtally command."""
    start = time.perf_counter()
    with subprocess.Popen([MEMTALLY, *words], env=environment, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), child.args)
    return 1000 * (time.perf_counter() - start), usage.ru_maxrss / 1024


def added_time(workload: str, goal: float | None = None, share: float | None = None) -> Figure:
    """The percentage that `memtally run` adds to a workload, beside its peers in the same run.

    The goal is `goal` percent, or `share` of what the best peer adds. The noise is the larger of
    the spread between launches and what a second plain run seems to add to the first.
    """
    wrappers = {"plain": "{python}", "memtally": f"{shlex.join(RUN)} {{python}}", **PEERS}
    source = (WORKLOADS / workload).read_text()
    if "import torch" not in source:
        del wrappers["torch.profiler"]
    # Under heaptrack, the forked workers hang.
    if "DataLoader" in source:
        del wrappers["heaptrack"]
    added: dict[str, list[float]] = {name: [] for name in wrappers}
    for launch in range(LAUNCHES):
        names = [name for name in wrappers if name not in SLOW_PEERS or launch < PEER_LAUNCHES]
        ratios = overhead.launch(str(WORKLOADS / workload), [wrappers[n] for n in names], TURNS)
        for name, ratio in zip(names, ratios, strict=True):
            added[name].append(100 * (ratio - 1))
    peers = {name: statistics.median(added[name]) for name in PEERS if added.get(name)}
    return Figure(
        f"Time added to {workload}",
        statistics.median(added["memtally"]),
        "%",
        max(spread(added["memtally"]), abs(statistics.median(added["plain"]))),
        min(peers.values()) * share if share else goal,
        note=", ".join(f"{name} {percent:.1f}%" for name, percent in peers.items()),
    )
