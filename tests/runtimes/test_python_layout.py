"""The offsets that stack walks use, against this Python's own headers."""

import sysconfig

from harness import ROOT


def test_offsets_match_the_headers(box):
    source = ROOT / "tests/native/python_layout.c"
    built = box.execute("cc", source, f"-I{ROOT}/src", f"-I{sysconfig.get_path('include')}")
    assert built.returncode == 0, built.stderr
    assert box.execute("./a.out").returncode == 0
