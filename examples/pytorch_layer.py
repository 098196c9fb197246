"""Puts a kernel of your own into a PyTorch model, trains it, and compiles the whole model."""

import numpy as np
import torch
from torch import nn

import lanewise as lw
import lanewise.torch


@lanewise.torch.op
@lw.kernel
def snake(x, frequency):
    """An activation for periodic data, with a learned frequency for each channel. Its gradient is derived."""
    return x + np.sin(frequency * x) ** 2 / frequency


class Snake(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.frequency = nn.Parameter(torch.ones(channels))

    def forward(self, x):
        return snake(x, self.frequency)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 32), Snake(32), nn.Linear(32, 1))
x = torch.linspace(-6, 6, 256)[:, None]
y = torch.sin(2 * x)

optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(301):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step:3}: loss {loss.item():.5f}")
assert loss < 0.01

compiled = torch.compile(model, backend="lanewise", fullgraph=True, options={"freeze": True, "strict": True})
with torch.no_grad():
    torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    print("The compiled model matches, with", ", ".join(kernel.name for kernel in lanewise.torch.kernels(compiled, x)))
