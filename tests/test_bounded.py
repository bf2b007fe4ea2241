"""A run's length changes nothing. `make bench ONLY=soak` is longer, and times the report."""

import shutil
import sys

from harness import MIB, WORKLOADS, groups


def soak(box, epochs):
    result = box.run(sys.executable, WORKLOADS / "soak.py", epochs)
    assert result.returncode == -9, result.stderr
    report = box.report()
    arrays = groups(report, kind="array", pid=report["processes"][0]["pid"])
    last = range(epochs * 300 - 100, epochs * 300)
    assert {group["file"] for group in arrays} == {f"<generated {number}>" for number in last}
    stored = sum(path.stat().st_size for path in box.runs.rglob("*"))
    shutil.rmtree(box.runs)
    return [stored, *(1024 * int(kib) for kib in result.stdout.split())]


def test_ten_times_the_length_takes_no_more_disk_or_memory(box):
    for short, long in zip(soak(box, 40), soak(box, 400), strict=True):
        assert long < short + 2 * MIB
