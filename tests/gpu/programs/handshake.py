"""Lets a check look at a program while it stands still."""

import json
import sys


def pause(**figures):
    print("paused:", json.dumps(figures), flush=True)
    sys.stdin.readline()


def pause_torch():
    import torch

    torch.cuda.synchronize()
    stats = torch.cuda.memory_stats()
    pause(
        requested=stats["requested_bytes.all.current"],
        allocated=stats["allocated_bytes.all.current"],
        reserved=stats["reserved_bytes.all.current"],
        count=stats["allocation.all.current"],
    )
