"""Cuts one segment, nearly the whole GPU, into 16 blocks and frees every other one."""

import torch
from handshake import pause, pause_torch

block = torch.cuda.mem_get_info()[0] // 17 >> 21 << 21
pause(block=block)
torch.empty(16 * block, dtype=torch.uint8, device="cuda")
kept, dropped = [], []
for _ in range(8):
    kept.append(torch.empty(block, dtype=torch.uint8, device="cuda"))
    dropped.append(torch.empty(block, dtype=torch.uint8, device="cuda"))
dropped.clear()
pause_torch()
torch.empty(2 * block, dtype=torch.uint8, device="cuda")
