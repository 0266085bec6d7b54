"""The argument names the fault."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def large_model():
    return nn.Sequential(nn.Conv2d(3, 512, 7), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)).cuda()


def label():
    F.cross_entropy(nn.Linear(4, 3).cuda()(torch.ones(2, 4).cuda()), torch.tensor([0, 3]).cuda())


def label_deep_in_the_data():
    labels = torch.zeros(400_000, dtype=torch.long)
    labels[234_567] = 6
    model = nn.Linear(4, 5).cuda()
    for start in range(0, len(labels), 256):
        torch.zeros(1 << 21).cuda()  # it counts as much work, so replay begins soon
        F.cross_entropy(model(torch.ones(256, 4).cuda()), labels[start : start + 256].cuda()).backward()


def index():
    nn.Embedding(5, 2).cuda()(torch.tensor([[1, 5]], device="cuda"))


def probability():
    F.binary_cross_entropy(torch.full((2,), 1.5).cuda(), torch.ones(2).cuda())


def dtype():
    nn.Linear(2, 2).cuda()(torch.ones(1, 2, dtype=torch.float64).cuda())


def autocast():
    with torch.autocast("cuda"):
        F.binary_cross_entropy(torch.rand(2).cuda(), torch.ones(2).cuda())


def changed_weights():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)).cuda()
    loss = model(torch.ones(1, 2).cuda()).sum()
    with torch.no_grad():
        torch._foreach_add_(list(model.parameters()), 1)
    loss.backward()


def skipped_shape():
    nn.Linear(7, 2).cuda()(large_model()(torch.randn(16, 3, 256, 256, device="cuda")))


def skipped_dtype():
    scores = large_model()(torch.randn(16, 3, 256, 256, device="cuda"))
    F.cross_entropy(scores, torch.zeros(16, dtype=torch.int32, device="cuda"))


def graph():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        pass


def half_spectrum():
    torch.fft.rfft(torch.ones(8, dtype=torch.half, device="cuda"))


def placement():
    assert torch.ones(1).cuda().device == torch.ones(1).device


def typo():
    {"image": torch.ones(1)}["imgae"].to("cuda")


globals()[sys.argv[1]]()
