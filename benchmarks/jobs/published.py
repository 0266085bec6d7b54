"""Rebuild one published GPU memory measurement: `python published.py '<a row of published_memory.json>'`.

An ordinary CUDA training script. Its last line is `PEAK <allocated bytes> <reserved bytes>`.
"""

import contextlib
import json
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

row = json.loads(sys.argv[1])
library, name = row["model"].split(":")
batch, size, precision = row["batch"], row["size"], row["precision"]
dtype = {"true-fp16": torch.float16, "true-bf16": torch.bfloat16}.get(precision, torch.float32)
mixed = {"mixed-fp16": torch.float16, "mixed-bf16": torch.bfloat16}.get(precision)
is_text = library == "transformers"
device = row.get("device", "cuda")


def build():
    if library == "timm":
        import timm

        return timm.create_model(name, pretrained=False)
    if library == "torchvision":
        import torchvision

        return torchvision.models.get_model(name, **row.get("config", {}))
    import transformers

    config = transformers.AutoConfig.for_model(name, **row.get("config", {}))
    return getattr(transformers, row["head"]).from_config(config)


def make_batch():
    if is_text:
        return torch.randint(1000, (batch, size), device=device), None
    images = torch.randn(batch, 3, size, size, device=device, dtype=dtype)
    return images, torch.randint(10, (batch,), device=device)


def forward(inputs, targets):
    if not is_text:
        output = model(inputs)
        return output, F.cross_entropy(output, targets)
    if row["head"] == "AutoModel":
        output = model(inputs)
        return output, output.last_hidden_state.float().pow(2).mean()
    output = model(inputs, labels=inputs)
    return output, output.loss


def step():
    if row["zero_grad"] == "first":
        optimizer.zero_grad()
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    attention = sdpa_kernel(fused) if row.get("fused_attention") else contextlib.nullcontext()
    data = fixed or make_batch()
    with attention:
        with torch.autocast(device, dtype=mixed, enabled=mixed is not None):
            output, loss = forward(*data)
        if not row["keeps_output"]:
            del output
        if row["zero_grad"] == "before-backward":
            optimizer.zero_grad()
        scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if row["zero_grad"] == "last":
        optimizer.zero_grad()


with torch.device(device):
    model: nn.Module = build().train()
if dtype is not torch.float32:  # fake tensors cannot be cast in place
    model.to(dtype)
if row.get("checkpoint"):
    from torch.distributed._composable import checkpoint

    for module in model.modules():
        if type(module).__name__ in row["checkpoint"]:
            checkpoint(module, preserve_rng_state=False)
optimizer = getattr(torch.optim, row["optimizer"])(model.parameters(), lr=1e-4, **row.get("options", {}))
scaler = torch.amp.GradScaler(device, enabled=row.get("scaler", False))
fixed = make_batch() if row.get("fixed_batch") else None
for _ in range(row.get("warm_up", 0)):
    step()
if device == "cuda":
    torch.cuda.reset_peak_memory_stats()
for _ in range(3):
    step()
print("PEAK", torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
