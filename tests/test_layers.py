"""Data flows one way: each folder of src includes only what is listed for it."""

import re

from harness import ROOT

# The files' formats, and the numbers that they store, are the contract between all parts.
ANYONE = (
    *("support/", "text/", "os/limits.h", "record/format.h", "watch/format.h"),
    *("watch/gpu_format.h", "watch/kernel_log.h", "watch/parts.h", "watch/reaped.h"),
)
ALLOWED = {
    "support": (),
    "text": (),
    "os": (),
    "record": ("os/",),
    "runs": ("os/",),
    "process": ("os/", "record/", "runs/", "observer/join.h"),
    "observer": ("os/", "record/", "process/"),
    "api": ("os/", "record/", "runs/", "process/", "observer/"),
    "capture": ("os/", "record/", "runs/", "process/", "observer/"),
    "watch": ("os/", "runs/", "process/title.h"),
    "reader": ("os/", "runs/"),
    "analysis": ("reader/", "observer/snapshot.h", "observer/ending.h"),
    "render": ("analysis/",),
    "fleet": ("os/", "runs/", "reader/", "observer/", "analysis/", "render/"),
    "cli": (
        *("os/", "runs/", "process/title.h", "observer/", "watch/"),
        *("reader/", "analysis/", "render/", "fleet/"),
    ),
}


def test_no_include_runs_against_the_flow():
    includes = [
        (path.relative_to(ROOT / "src"), header)
        for path in (ROOT / "src").rglob("*.[ch]")
        for header in re.findall(r'#include "(\w+/.+)"', path.read_text())
    ]
    assert {path.parts[0] for path, _ in includes} == set(ALLOWED)
    assert not [
        f"{path}: {header}"
        for path, header in includes
        if not header.startswith((f"{path.parts[0]}/", *ANYONE, *ALLOWED[path.parts[0]]))
    ]
