"""What the hooks assume about PyTorch, and what happens when it does not hold."""

from importlib.util import find_spec
from pathlib import Path

from harness import ROOT, groups


def test_offsets_match_the_headers(box):
    headers = Path(find_spec("torch").origin).parent / "include"
    result = box.execute(
        *("c++", "-std=c++20", "-fsyntax-only", "-fno-access-control", "-w"),
        *(f"-I{ROOT}/src", f"-I{headers}", ROOT / "tests/native/torch_layout.cpp"),
    )
    assert result.returncode == 0, result.stderr


def test_an_unknown_version_runs_unharmed_with_the_gap_stated(box):
    """The stand-in is a libc10 that has none of the known functions."""
    box.script("int answer(void) { return 42; }", "c10.c")
    assert box.execute("cc", "-shared", "-fPIC", "c10.c", "-o", "libc10.so").returncode == 0
    result = box.python("import ctypes; print(ctypes.CDLL('./libc10.so').answer())")
    assert result.stdout == "42\n"
    report = box.report()
    assert not report["complete"]
    assert any("PyTorch" in gap and "not counted" in gap for gap in report["gaps"])
    assert not groups(report, kind="array")
