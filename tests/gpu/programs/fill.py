"""Fills the GPU with live tensors. With `recover`, it catches the error and goes on."""

import sys

import torch
from handshake import pause_torch

rows = torch.cuda.mem_get_info()[1] // 32 >> 21
kept = [torch.empty(1, device="cuda")]
pause_torch()
try:
    while True:
        kept.append(torch.empty(rows, 1 << 20, dtype=torch.float16, device="cuda"))
except torch.cuda.OutOfMemoryError:
    pause_torch()
    if "recover" not in sys.argv:
        raise
kept.clear()
torch.cuda.empty_cache()
