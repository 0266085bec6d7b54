"""A plain loop under accelerate, with mixed precision, accumulation and a checkpoint."""

import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=2)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
loader = DataLoader(TensorDataset(torch.randn(64, 8), torch.randint(3, (64,))), batch_size=16, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
class_weights = torch.tensor([1.0, 2.0, 1.0])
if sys.argv[1] == "none":
    class_weights = class_weights.to(accelerator.device)

for epoch in range(2):
    for features, labels in loader:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.cross_entropy(model(features), labels, weight=class_weights))
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state(f"epoch{epoch}")
accelerator.load_state("epoch0")
with torch.no_grad():
    guesses = torch.cat([accelerator.gather_for_metrics(model(features).argmax(1)) for features, _ in loader])
print("done", len(guesses), guesses.device)
