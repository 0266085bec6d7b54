"""Runs each case in a fork of its own under the light probe, and prints the reports as JSON. It needs a 256 MiB card.

A comment `# here` marks the line that the finding must name.
"""

import contextlib
import ctypes
import inspect
import json
import os
import sys
from collections import deque

import torch
import torch._dynamo  # optimizers import it, which would be slow in each fork
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from cudamedic._api.in_process import InProcessProbe
from cudamedic._render.json_report import to_json

MIB = 2**18  # in float32 numbers


def cuda(*values):
    return torch.tensor(values, device="cuda")


def label():
    head = nn.Linear(3, 5).cuda()
    loss = F.cross_entropy(head(torch.ones(4, 3).cuda()), cuda(1, -100, 5, 2))  # here
    loss.item()


def segmentation():
    pixels = torch.full((2, 32, 32), 255, device="cuda")
    pixels[0, 0, :2] = cuda(1, 7)
    loss = F.cross_entropy(torch.rand(2, 5, 32, 32, device="cuda"), pixels, ignore_index=255)  # here
    loss.item()


def long_positions():
    table = nn.Embedding(600, 2).cuda()
    vectors = table(torch.arange(700, device="cuda"))  # here
    vectors.cpu()


def cpu_index():
    picked = torch.ones(3, 4, device="cuda")[:, torch.tensor([[0, -4], [-5, 1]])]  # here
    picked.cpu()


def nan_probability():
    chances = cuda(0.5, float("nan")).half()
    torch.multinomial(chances, 1)  # here
    chances.cpu()


def after_the_ring_has_wrapped():
    values, good, bad = cuda(1.0, 2.0), cuda(1), cuda(2)
    for _ in range(1100):
        values.gather(0, good)
    values.gather(0, bad)  # here
    for _ in range(1100):
        with contextlib.suppress(RuntimeError):
            values.gather(0, good)
    values.cpu()


def with_no_error_raised():
    cuda(1.0).index_select(0, cuda(3))  # here


def refused_before_any_kernel():
    with contextlib.suppress(RuntimeError):
        F.nll_loss(torch.ones(2, 3).cuda(), cuda(9, 9, 9, 9)[:2].int())
    torch.ones(2).cuda() @ torch.ones(3).cuda()  # here


def assertion_that_was_not_kept():
    ctypes.CDLL(None).cudamedic_trip_assert(0)  # as an extension's kernel would
    cuda(1.0).cpu()  # here


def healthy():
    ignored = torch.full((2, 32, 32), 255, device="cuda")
    F.cross_entropy(torch.rand(2, 5, 32, 32, device="cuda"), ignored, ignore_index=255).item()
    values = torch.ones(3, device="cuda")
    values[cuda(-3, 2)], values[values > 0], values[cuda(0)[:0]]


def leak():
    model, history = nn.Linear(1, 1).cuda(), []
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        scores = model(torch.ones(1, 1).cuda()).expand(5 * MIB, 1) + 1
        scores[0].sum().backward()
        optimizer.step()
        history.append(scores.detach())  # here


def leak_that_fits(limit=None):
    model, history = nn.Linear(1, 1).cuda(), deque(maxlen=limit)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(40):
        history.append(torch.empty(4 * MIB, device="cuda"))
        optimizer.step()


def buffer_that_fills_and_stays():
    leak_that_fits(limit=20)


def evaluation_with_graph():
    model, outputs = nn.Sequential(nn.Linear(1, 1), nn.Tanh(), nn.Linear(1, 1)).cuda().eval(), []
    for _ in range(100):
        scores = model(torch.empty(3 * MIB, 1, device="cuda"))  # here
        outputs.append(scores.mean())


def piled_outputs():
    outputs = []
    for _ in range(100):
        outputs.append(torch.empty(10 * MIB, device="cuda"))  # here


def too_large():
    model = nn.Linear(1, 40).cuda()
    data = torch.empty(100 * MIB, device="cuda")
    loader = DataLoader(TensorDataset(torch.empty(4, MIB, 1)), batch_size=4)
    for (batch,) in loader:
        model(batch.cuda())  # here
    return data


def own_limit():
    torch.cuda.set_per_process_memory_fraction(0.25)
    first = torch.empty(40 * MIB, device="cuda")
    return first, torch.empty(40 * MIB, device="cuda")  # here


def last_batch_of_one():
    model = nn.BatchNorm1d(2).cuda()
    loader = DataLoader(TensorDataset(torch.rand(9, 2)), batch_size=4)
    for (batch,) in loader:
        model(batch.cuda())  # here


def only_known_from_logs():
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")  # here


def unknown_cuda_error():
    raise RuntimeError("CUDA error: something that nobody has seen")


def train():
    """The losses, and the calls that would have made the host wait."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.Dropout(), nn.Linear(4, 9)).cuda()
    optimizer, count_waits = torch.optim.SGD(model.parameters(), lr=1), ctypes.CDLL(None).cudamedic_synchronizations
    batches, losses = [torch.randint(9, (size,), device="cuda") for size in (8, 2000, 8)], []
    before = count_waits()
    for tokens in batches:
        losses.append(F.cross_entropy(model(tokens), tokens))
        losses[-1].backward()
        optimizer.step()
    waits = count_waits() - before
    return {"losses": [loss.item() for loss in losses], "waits": waits, "waits_to_read": count_waits() - before - waits}


def cost():
    observer, plain = InProcessProbe(), train()
    observer.start()
    watched = train()
    observer.stop()
    checks = observer._meter.operators
    train()
    return {"plain": plain, "watched": watched, "checks": [checks, observer._meter.operators]}


def observe(case):
    observer = InProcessProbe()
    observer.start()
    try:
        case()
        report = observer.diagnose(None)
    except Exception as error:
        report = observer.diagnose(error)
    lines, first = inspect.getsourcelines(case)
    marked = [first + offset for offset, text in enumerate(lines) if text.endswith("# here\n")]
    return {**json.loads(to_json(report)), "marked": marked, "is_lost": observer.has_lost_gpu()}


for name in sys.argv[1:]:
    if os.fork() == 0:
        print(json.dumps([name, cost() if name == "cost" else observe(globals()[name])]), flush=True)
        os._exit(0)
    os.wait()
