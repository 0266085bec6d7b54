"""A job that is too large to compute, for the tests of replay and of jumps to add their loops to."""

import textwrap

import pytest
from product import rehearse

EXHAUSTIVE = pytest.mark.slow, pytest.mark.exhaustive
SETUP = """
import time
torch.empty(400_000_000).cuda()  # it counts as seconds of work, so replay begins at once
model = nn.Sequential(nn.Linear(8, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 3)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def step(x=None, y=None):
    x, y = (torch.randn(32, 8), torch.randint(3, (32,))) if x is None else (x, y)
    loss = F.cross_entropy(model(x.cuda()), y.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
def data(count):
    return TensorDataset(torch.randn(count, 8), torch.randint(3, (count,)))
"""


def long_job(folder, source, *options):
    return rehearse(folder, SETUP + textwrap.dedent(source), *options)


def steps_of(done):
    return done.report["coverage"]["steps"]
