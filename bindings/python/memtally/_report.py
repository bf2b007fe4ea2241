"""The report as an object, which a notebook shows as a page."""

import html
import json
import linecache
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from memtally._memtally import run_path

PROGRAM = Path(__file__).parent / "bin" / "memtally"


@dataclass(frozen=True, repr=False)
class Report:
    """A run at one moment, as `memtally report` and `memtally report --html` show it."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" title="memtally" '
            'style="width: 100%; height: 720px; border: 0; resize: vertical"></iframe>'
        )


def _cells() -> dict[str, str]:
    """The code that this interpreter knows by no file's time, which is how IPython keeps cells."""
    cache = dict(linecache.cache)
    return {
        name: "".join(entry[2]).encode(errors="replace").decode().replace("\0", "")
        for name, entry in cache.items()
        if len(entry) == 4 and entry[1] is None and name.isprintable()
    }


def report(run: str | int | os.PathLike[str] | None = None) -> Report:
    """Reports on a run, named as for `memtally report`, or else on this process's own."""
    name = run_path() if run is None else run
    if name is None:
        raise RuntimeError("this process has no record on disk; memtally.gaps() says why")
    # Without the variable, the program does not record itself as a part of this run.
    environment = {key: value for key, value in os.environ.items() if key != "MEMTALLY_RUN"}

    cells = json.dumps(_cells() if run is None else {})

    def output(*options: str) -> str:
        operand = str(name) if isinstance(name, int) else name
        command = (PROGRAM, "report", "--cells", "-", *options, "--", operand)
        result = subprocess.run(
            command, input=cells, capture_output=True, encoding="utf-8", env=environment
        )
        if result.returncode:
            raise RuntimeError(result.stderr.removeprefix("memtally: ").strip())
        return result.stdout

    return Report(output(), output("--html", "-"))
