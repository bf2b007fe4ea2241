"""Runs real programs under the built `memtally`, each test with a directory of runs of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build"
MEMTALLY = BUILD / "bin" / "memtally"
PROGRAMS = BUILD / "programs"
WORKLOADS = ROOT / "bench" / "workloads"
# Every environment of `make` is in the folder "envs" of its cache.
CACHE = Path(sys.prefix).parent.parent
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

KILL_SELF = "\nimport os; os.kill(os.getpid(), 9)\n"


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.runs = folder / "runs"
        self.environment = {
            **{name: value for name, value in os.environ.items() if "MEMTALLY" not in name},
            "MEMTALLY_DIR": str(self.runs),
            "PYTHONPATH": str(BUILD / "python"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def execute(self, *command, env=None, **options):
        """Runs any command to its end, capturing its output as text."""
        return subprocess.run(
            [str(word) for word in command],
            **{"capture_output": True, "text": True, "cwd": self.folder, **options},
            env={**self.environment, **(env or {})},
        )

    def memtally(self, *arguments, **options):
        return self.execute(MEMTALLY, *arguments, **options)

    def run(self, *command, **options):
        return self.memtally("run", "--", *command, **options)

    def report(self, *arguments):
        result = self.memtally("report", "--json", "--top", "0", *arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def script(self, source, name="program.py"):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return path

    def python(self, source, *, watched=True, status=0, name="program.py", **options):
        """Runs Python source, under `memtally run` if `watched`, and checks how it ends."""
        command = (sys.executable, self.script(source, name))
        result = (self.run if watched else self.execute)(*command, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def killed_python(self, source, **options):
        """Runs Python source, kills it at its last line, and returns the report."""
        self.python(textwrap.dedent(source) + KILL_SELF, status=-9, **options)
        return self.report()

    def line_of(self, text, name="program.py"):
        """The number of the one line of a script that contains `text`."""
        lines = (self.folder / name).read_text().splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if text in line]
        return number


def groups(report, **wanted):
    """The report's groups whose fields have the given values."""
    return [group for group in report["groups"] if wanted.items() <= group.items()]
