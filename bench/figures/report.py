"""Each command that reads a run, also in the worst case, where no two buffers share a group."""

import os
import pty
import select
import shutil
import subprocess
import termios
import time
from collections.abc import Iterator
from pathlib import Path

from benchmark import (
    BUILD,
    LAUNCHES,
    MEMTALLY,
    RUN,
    Figure,
    median_of,
    milliseconds_and_mib,
    scratch_environment,
)
from playwright.sync_api import sync_playwright

CASES = (
    ("10,000 buffers, all distinct", 10_000, 10_000, 50),
    ("a million buffers in 1,000 groups", 1_000_000, 1_000, 1000),
    ("a million buffers, all distinct", 1_000_000, 1_000_000, 1000),
)
FORMATS = "pprof", "perfetto", "torch-snapshot", "prometheus"
REPEATS = min(LAUNCHES, 5)


def cpu_ticks(pid: int) -> int:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def top_share(name: str, environment: dict[str, str]) -> Figure:
    """From the first screen on, for long enough that the groups are listed again."""
    seconds = max(10, 0.2 * milliseconds_and_mib(["report"], environment)[0])
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    environment = {**environment, "TERM": "xterm"}
    with subprocess.Popen([MEMTALLY, "top"], stdin=theirs, stdout=theirs, env=environment) as top:
        os.read(ours, 65536)
        before, deadline = cpu_ticks(top.pid), time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([ours], [], [], left)[0]:
                os.read(ours, 65536)
        ticks = cpu_ticks(top.pid) - before
        os.write(ours, b"q")
    os.close(ours)
    os.close(theirs)
    tick = 100 / os.sysconf("SC_CLK_TCK") / seconds
    return Figure(f"top's share of a core, {name}", ticks * tick, "%", tick, 2)


def opening_times(page: Path) -> Iterator[float]:
    """From the start of navigation until the chart has been painted."""
    painted = """async () => {
        while (!document.querySelector(".plot")) await new Promise(requestAnimationFrame);
        await new Promise(requestAnimationFrame);
        return performance.now();
    }"""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(REPEATS):
            with browser.new_page() as tab:
                tab.goto(page.as_uri())
                yield tab.evaluate(painted)


def time_commands(name: str, goal: float, environment: dict[str, str]) -> Iterator[Figure]:
    folder = Path(environment["MEMTALLY_DIR"])
    (run,) = (str(record.parent) for record in folder.glob("*/*.record"))
    page = folder / "report.html"
    commands = {
        "report": ["report"],
        "report --json": ["report", "--json"],
        "report --html": ["report", "--html", str(page)],
        "ls": ["ls"],
        "diff": ["diff", run, run],
        **{f"export to {kind}": ["export", "--format", kind, "-o", "-"] for kind in FORMATS},
    }
    for command, words in commands.items():
        samples = [milliseconds_and_mib(words, environment) for _ in range(REPEATS)]
        times, peaks = zip(*samples, strict=True)
        is_large = "million" in name
        figure = median_of(f"{command}, {name}", times, "ms", goal if command == "report" else None)
        figure.note = f"in {max(peaks):.0f} MiB" if is_large and command != "ls" else ""
        yield figure
        if is_large and command == "report":
            yield median_of(f"report's peak memory, {name}", peaks, "MiB", 300)
    yield Figure(f"The page's size, {name}", page.stat().st_size / 1e6, "MB", None, 2)
    yield median_of(f"Opening the page, {name}", list(opening_times(page)), "ms", 1000)


def measure() -> Iterator[Figure]:
    for name, count, shapes, goal in CASES:
        program = BUILD / "bench" / "fill_record"
        command = [str(word) for word in (*RUN, program, count, shapes)]
        with scratch_environment() as environment:
            with subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as job:
                assert job.stdout and job.stdout.readline()
                # With a million groups, top lists them again only after minutes.
                if shapes < 1_000_000:
                    yield top_share(name, environment)
                else:
                    time.sleep(1)
                job.communicate()
            yield from time_commands(name, goal, environment)
