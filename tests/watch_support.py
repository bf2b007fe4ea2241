"""Driving a run while it lives."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from harness import MEMTALLY, PROGRAMS

HOG = PROGRAMS / "hog"


@contextlib.contextmanager
def started(box, *command, **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    words = [MEMTALLY, "run", "--quiet", "--", *command]
    prepare = options.pop("preexec_fn", lambda: None)
    with subprocess.Popen(
        words,
        env=box.environment,
        text=True,
        preexec_fn=lambda: (os.setpgrp(), prepare()),
        **options,
    ) as run:
        try:
            yield run
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


def supervisor_of(pid):
    """The pid of the supervisor that start() has spawned for a process."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"\0watch\0{pid}\0".encode() in (process / "cmdline").read_bytes():
                return int(process.name)


def eventually(condition):
    """Waits for a true result, and returns it. pytest's timeout ends a wait in vain."""
    while not (result := condition()):
        time.sleep(0.02)
    return result
