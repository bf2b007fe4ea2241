"""usage: soak.py EPOCHS

Nothing leaks, but nothing repeats either: each step has a new shape, new code and a new module, and
each epoch has a new worker and a new span. Prints its own and its parent's memory in KiB, and dies.
"""

import gc
import os
import signal
import sys
from collections import deque
from contextlib import nullcontext
from pathlib import Path

import memtally
import torch

STEPS_PER_EPOCH = 300
WATCHED = "libmemtally" in os.environ.get("LD_PRELOAD", "")
recent: deque[torch.Tensor] = deque(maxlen=100)


def step(number: int) -> None:
    source = f"lambda self: torch.empty_strided(({number + 1}, 4), (0, 1))"
    forward = eval(compile(source, f"<generated {number}>", "eval"))
    recent.append(type(f"Layer{number}", (torch.nn.Module,), {"forward": forward})()())


def kib(pid: int, field: str) -> str:
    return Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]


gc.freeze()
for epoch in range(int(sys.argv[1])):
    if not os.fork():
        step(epoch)
        os._exit(0)
    with memtally.span(f"epoch {epoch}") if WATCHED else nullcontext():
        for number in range(epoch * STEPS_PER_EPOCH, (epoch + 1) * STEPS_PER_EPOCH):
            step(number)
    os.wait()
    gc.collect()
print(kib(os.getpid(), "RssAnon"), kib(os.getppid(), "RssAnon"), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
