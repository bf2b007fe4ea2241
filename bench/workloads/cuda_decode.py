"""Launch-bound inference on a GPU: one token at a time through a narrow, deep model."""

import torch
from cuda_timing import measure_on_gpu
from gpt import GPT

torch.manual_seed(0)
with torch.device("cuda"):
    model = GPT(vocab=512, width=256, layers=12).eval()
    token = torch.zeros(1, 1, dtype=torch.long)


@torch.inference_mode()
def step() -> None:
    model(token).argmax(-1)


measure_on_gpu(step, steps_per_turn=30)
