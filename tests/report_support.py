"""Runs scripts that write a record through report_api."""

import textwrap

from harness import BUILD, ROOT

API_ENVIRONMENT = {
    "LIBRARY": str(BUILD / "lib" / "libmemtally.so"),
    "PYTHONPATH": str(ROOT / "tests"),
    # The interpreter's own blocks would be listed beside those that the script makes up.
    "MEMTALLY_BLOCK_BYTES": str(1 << 40),
}


def api_source(source):
    return "from report_api import *\n" + textwrap.dedent(source)


def record(box, source, *, watched=False, status=0):
    box.python(api_source(source), watched=watched, status=status, env=API_ENVIRONMENT)


def text_report(box, *arguments):
    result = box.memtally("report", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def unwrapped(text):
    return " ".join(text.split())
