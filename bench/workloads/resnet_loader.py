"""Epochs of training a ResNet-18, with two DataLoader workers that start again each time."""

import torch
import transformers
from timing import measure

torch.set_num_threads(1)
torch.manual_seed(0)
config = transformers.ResNetConfig(
    depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic"
)
model = transformers.ResNetForImageClassification(config)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
images = torch.utils.data.TensorDataset(torch.rand(32, 3, 64, 64), torch.randint(2, (32,)))
loader = torch.utils.data.DataLoader(images, batch_size=16, shuffle=True, num_workers=2)


def epoch() -> None:
    for batch, labels in loader:
        optimizer.zero_grad()
        model(batch, labels=labels).loss.backward()
        optimizer.step()


measure(epoch, steps_per_turn=1)
