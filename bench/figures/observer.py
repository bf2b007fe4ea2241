"""What spans cost, alone and around ONNX Runtime."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmark import BUILD, ROOT, Figure, added_time, median_of, numbers, scratch_environment

FROM_PYTHON = """
import memtally, timeit
memtally.start()
for _ in range(15):
    print(timeit.timeit("with memtally.span('validation'): pass", "import memtally") * 1000)
"""


def stripped_size(folder: str, *sources: Path) -> int:
    program = Path(folder, "program")
    subprocess.run(["cc", "-s", "-I", ROOT / "include", *sources, "-o", program], check=True)
    return program.stat().st_size


def measure() -> Iterator[Figure]:
    commands: list[tuple[str, list[str | Path], float]] = [
        ("An unlogged execution from C", [BUILD / "bench" / "span", "execute"], 40),
        ("An unlogged phase from C", [BUILD / "bench" / "span", "phase"], 40),
        ("An unlogged `with memtally.span()`", [sys.executable, "-c", FROM_PYTHON], 200),
    ]
    with scratch_environment() as environment:
        for what, command, goal in commands:
            yield median_of(what, numbers(command, environment), "ns", goal)

        folder = environment["MEMTALLY_DIR"]
        empty = Path(folder, "empty.c")
        empty.write_text("int main(void) { return 0; }")
        app = (ROOT / "tests" / "programs" / "observed.c", BUILD / "lib" / "libmemtally.a")
        added = stripped_size(folder, *app) - stripped_size(folder, empty)
        yield Figure("The static library in a stripped program", added / 1000, "KB", 0, 100)
    yield added_time("ort_serve.py", goal=2)
