"""What watching costs a JAX program, how soon it names the largest arrays, and Julia's calls."""

import json
import statistics
import sys
from collections.abc import Iterator

import overhead
from benchmark import (
    CACHE,
    LAUNCHES,
    MEMTALLY,
    ROOT,
    TURNS,
    WORKLOADS,
    Figure,
    added_time,
    median_of,
    output_of,
    scratch_environment,
    spread,
)

# As in workloads/jax_arrays.py.
ARRAYS_PER_TURN = 100 * 20

LARGEST = """
import heapq, json, timeit
import jax, numpy, memtally
arrays = [jax.device_put(numpy.ones(1 + at % 997, numpy.float32)) for at in range(10_000)]
def best(call): return min(timeit.repeat(call, number=1, repeat=9))
theirs = lambda: heapq.nlargest(5, jax.live_arrays(), key=lambda array: array.nbytes)
print(json.dumps([best(theirs) / best(lambda: memtally.largest_arrays(5)) for _ in range(5)]))
"""


def time_per_array() -> Figure:
    workload = str(WORKLOADS / "jax_arrays.py")
    with scratch_environment() as environment:
        plain_seconds = float(output_of([sys.executable, workload, "--alone"], environment))
    wrappers = [f"{MEMTALLY} run --quiet -- {{python}}"]
    added = [
        (overhead.launch(workload, wrappers, 5 * TURNS)[0] - 1) * plain_seconds / ARRAYS_PER_TURN
        for _ in range(LAUNCHES)
    ]
    nanoseconds = [seconds * 1e9 for seconds in added]
    what = "Time added to a JAX array's life"
    return Figure(what, statistics.median(nanoseconds), "ns", spread(nanoseconds), 200)


def largest_five() -> Figure:
    with scratch_environment() as environment:
        command = [str(MEMTALLY), "run", "--quiet", "--", sys.executable, "-c", LARGEST]
        ratios = json.loads(output_of(command, environment))
    what = "Five largest of 10,000 JAX arrays, against jax.live_arrays()"
    return Figure(what, statistics.median(ratios), "times faster", spread(ratios), 20, True)


def julia_calls() -> Iterator[Figure]:
    julia = CACHE / "julia" / "bin" / "julia"
    with scratch_environment() as environment:
        environment["GLIBC_TUNABLES"] = "glibc.rtld.execstack=2"
        environment["JULIA_LOAD_PATH"] = f"{ROOT / 'bindings' / 'julia'}:@stdlib"
        environment["JULIA_DEPOT_PATH"] = f"{CACHE / 'julia-depot'}:"
        output = output_of([julia, "--startup-file=no", WORKLOADS / "julia_calls.jl"], environment)
    columns = zip(*(map(float, line.split()) for line in output.splitlines()), strict=True)
    calls = ("get_memory_allocated(), 10,000 arrays", "an empty span", "track, with its finalizer")
    for call, samples in zip(calls, columns, strict=True):
        yield median_of(f"Julia: {call}", samples, "ns")


def measure() -> Iterator[Figure]:
    yield added_time("jax_train.py", goal=1)
    yield time_per_array()
    yield largest_five()
    yield from julia_calls()
