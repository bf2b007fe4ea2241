"""Runs the checks on this machine's first visible GPU, which they fill. It needs no pytest."""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from checks import ALL, SIMULATED  # noqa: E402
from harness import Sandbox  # noqa: E402
from machine import require_gpu  # noqa: E402

SECONDS_FOR_ALL = 450
SECONDS_FOR_ONE = 120


def give_up(*_):
    raise TimeoutError("the check ran out of time")


def passes(check, seconds):
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))
        if "PYTHONPATH" in os.environ:
            box.environment["PYTHONPATH"] += ":" + os.environ["PYTHONPATH"]
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
        try:
            check(box)
            return True
        except Exception:
            traceback.print_exc()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(box.memtally("report").stdout, flush=True)
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the checks whose names contain one of these")
    words = parser.parse_args().only or [""]
    possible = SIMULATED if "SIMULATED_GPUS" in os.environ else ALL
    checks = [check for check in possible if any(word in check.__name__ for word in words)]
    if not checks:
        parser.error("no check has such a name")
    print(require_gpu(), flush=True)
    signal.signal(signal.SIGALRM, give_up)
    deadline = time.monotonic() + SECONDS_FOR_ALL
    results = {}
    for check in checks:
        print("running", check.__name__, flush=True)
        results[check.__name__] = passes(check, min(SECONDS_FOR_ONE, deadline - time.monotonic()))
    for name, passed in results.items():
        print("passed" if passed else "FAILED", name)
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
