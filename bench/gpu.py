"""What `memtally run` costs on a GPU, beside PyTorch's own history recording."""

import shlex
import signal
import statistics
import subprocess
import sys
import time

import overhead
from benchmark import LAUNCHES, ROOT, RUN, TURNS, WORKLOADS, Figure, spread
from run import row

SECONDS_FOR_ALL = 460
SECONDS_FOR_ONE = 200
WRAPPERS = ["{python}", f"{shlex.join(RUN)} {{python}}", "env RECORD_HISTORY=1 {python}"]


def launches_of(workload: str) -> list[list[float]]:
    """As many as there is time for."""
    start = time.monotonic()
    launches: list[list[float]] = []
    while len(launches) < LAUNCHES:
        launches.append(overhead.launch(str(WORKLOADS / workload), WRAPPERS, TURNS))
        if (time.monotonic() - start) * (1 + 1 / len(launches)) > SECONDS_FOR_ONE:
            break
    return launches


def added_time(workload: str, goal: float | None = None, share: float | None = None) -> Figure:
    plain, ours, history = (
        [100 * (ratio - 1) for ratio in ratios]
        for ratios in zip(*launches_of(workload), strict=True)
    )
    peer = statistics.median(history)
    return Figure(
        f"Time added to {workload}",
        statistics.median(ours),
        "%",
        max(spread(ours), abs(statistics.median(plain))),
        peer * share if share else goal,
        note=f"_record_memory_history {peer:.1f}%, launches: {len(ours)}",
    )


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The benchmark ran out of time."))
    signal.alarm(SECONDS_FOR_ALL)
    # The workloads' own errors are not shown, so these two say what is missing.
    probe = "import torch; torch.ones(1, device='cuda'); print('PyTorch', torch.__version__)"
    for arguments in ([str(ROOT / "tests" / "gpu" / "machine.py")], ["-c", probe]):
        if subprocess.run([sys.executable, *arguments]).returncode:
            sys.exit(1)
    print("\n| What | Measured | Noise | Goal | | Beside |\n|---|---|---|---|---|---|")
    print(row(added_time("cuda_train.py", goal=1)), flush=True)
    print(row(added_time("cuda_decode.py", share=1 / 5)))


if __name__ == "__main__":
    main()
