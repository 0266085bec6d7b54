"""torchvision's Mask R-CNN, trained and then asked for boxes."""

import sys

import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn

torch.manual_seed(0)
classes = 4 if sys.argv[1] == "none" else 3  # the background counts as one
model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=classes).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
boxes = torch.tensor([[10.0, 20, 200, 220], [150, 100, 390, 280], [30, 30, 90, 120]])
for _ in range(2):
    images = [torch.rand(3, 300, 400).cuda() for _ in range(2)]
    target = {"boxes": boxes, "labels": torch.tensor([1, 2, 3]), "masks": torch.ones(3, 300, 400, dtype=torch.uint8)}
    losses = model(images, [{name: value.cuda() for name, value in target.items()}] * 2)
    optimizer.zero_grad()
    sum(losses.values()).backward()
    optimizer.step()
with torch.no_grad():
    found = model.eval()(images)
print("done", len(found), found[0]["masks"].device)
