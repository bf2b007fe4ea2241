"""Runs CPython's and NumPy's own tests with and without `memtally run`, and compares the results.

usage: compare_suites.py MEMTALLY
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

CPYTHON = """
    atexit code concurrent_futures ctypes exceptions faulthandler fork1 frame gc generators import
    importlib mmap os posix resource signal subprocess sys thread threading threading_local
    threadsignals tracemalloc wait3 wait4 weakref
"""
NUMPY = """
    _core.tests.test_multiarray _core.tests.test_mem_policy _core.tests.test_memmap
    _core.tests.test_dlpack _core.tests.test_numeric _core.tests.test_indexing
    _core.tests.test_regression _core.tests.test_ufunc _core.tests.test_multithreading
    lib.tests.test_io lib.tests.test_function_base linalg fft
"""
SUITES = {
    "CPython": ["test", "-j2", "--junit-xml=results.xml", *(f"test_{n}" for n in CPYTHON.split())],
    "NumPy": [
        *("pytest", "-q", "-m", "not slow", "--junit-xml=results.xml", "-p", "no:cacheprovider"),
        *("--pyargs", *(f"numpy.{name}" for name in NUMPY.split())),
    ],
}


def outcomes(wrapper, suite):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [*wrapper, sys.executable, "-m", *suite],
            cwd=folder,
            env={**os.environ, "MEMTALLY_DIR": f"{folder}/runs"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        cases = ElementTree.parse(Path(folder, "results.xml")).iter("testcase")
        return Counter(
            (
                f"{case.get('classname', '')} {case.get('name')}".strip(),
                next((t.tag for t in case if t.tag in ("failure", "error", "skipped")), "passed"),
            )
            for case in cases
        )


def main():
    differs = False
    for name, suite in SUITES.items():
        plain = outcomes([], suite)
        watched = outcomes([os.path.abspath(sys.argv[1]), "run", "--quiet", "--"], suite)
        totals = Counter(outcome for _, outcome in plain.elements())
        print(f"{name}: {dict(totals)}; {(plain - watched).total()} differ", flush=True)
        for how, only in (("plain", plain - watched), ("watched", watched - plain)):
            for test, outcome in only:
                print(f"  {how}: {test} {outcome}")
        differs |= plain != watched or not totals["passed"]
    sys.exit(differs)


if __name__ == "__main__":
    main()
