"""What the heap hooks cost."""

from collections.abc import Iterator

from benchmark import (
    BUILD,
    MEMTALLY,
    Figure,
    added_time,
    median_of,
    output_of,
    scratch_environment,
)


def added_to_malloc(size: int) -> list[float]:
    program = [str(BUILD / "bench" / "malloc"), str(size)]
    with scratch_environment() as environment:
        return [
            float(output_of([MEMTALLY, "run", "--", *program], environment))
            - float(output_of(program, environment))
            for _ in range(15)
        ]


def measure() -> Iterator[Figure]:
    yield median_of("Added to a small malloc and free", added_to_malloc(64), "ns", 1)
    yield median_of("Added to a 100 KB malloc and free", added_to_malloc(100_000), "ns")
    yield added_time("python_heap.py", goal=2)
