"""Driving a run while it lives."""

import contextlib
import os
import signal
import subprocess
import time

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


def eventually(condition):
    """Waits for a true result, and returns it. pytest's timeout ends a wait in vain."""
    while not (result := condition()):
        time.sleep(0.02)
    return result
