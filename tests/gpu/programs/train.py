import torch
from gpt import GPT
from handshake import pause_torch

model = GPT(vocab=2048, width=128, layers=2).cuda()
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(2048, (4, 64)).cuda()
for _ in range(2):
    loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
logits = model(tokens)

source = torch.ones(300, 7, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    captured = source * 2
graph.replay()

pinned = torch.empty(1000, 3, pin_memory=True)
torch.empty(96 << 20, dtype=torch.uint8, device="cuda")
pause_torch()
del logits
torch.cuda.empty_cache()
pause_torch()
