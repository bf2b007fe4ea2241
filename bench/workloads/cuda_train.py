"""The typical case on a GPU: AdamW training steps of a transformer with 70 million parameters."""

import torch
from cuda_timing import measure_on_gpu
from gpt import GPT

torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
with torch.device("cuda"):
    model = GPT(vocab=8192, width=768, layers=8, heads=12)
    tokens = torch.randint(8192, (6, 512))
optimizer = torch.optim.AdamW(model.parameters())


def step() -> None:
    loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


measure_on_gpu(step, steps_per_turn=3)
