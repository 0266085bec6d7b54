"""timm's models, mixup, moving average and scaler."""

import sys

import timm
import torch
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV3, NativeScaler

torch.manual_seed(0)
mixup = Mixup(mixup_alpha=0.2, cutmix_alpha=1.0, num_classes=10 if sys.argv[1] == "none" else 8)
for name in ("test_efficientnet", "test_vit"):
    model = timm.create_model(name, num_classes=10, drop_path_rate=0.1).cuda().to(memory_format=torch.channels_last)
    average, optimizer, scaler = ModelEmaV3(model), create_optimizer_v2(model, "adamw", lr=1e-3), NativeScaler()
    for step in range(2):
        labels = torch.arange(10).cuda()
        images, targets = mixup(torch.randn(10, 3, 160, 160, device="cuda"), labels)
        with torch.autocast("cuda"):
            loss = SoftTargetCrossEntropy()(model(images), targets)
        optimizer.zero_grad()
        scaler(loss, optimizer, clip_grad=1.0, parameters=model.parameters())
        average.update(model, step=step)
    with torch.no_grad():
        scores = average.module(images)
print("done", len(scores), scores.device)
