"""Calls that take a form on CUDA which no CPU kernel takes."""

import copy

import pytest
import torch
from torch import nn


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 6, 2, bidirectional=True),
        lambda: nn.LSTM(4, 6, 2, proj_size=3),
        lambda: nn.LSTM(4, 6, proj_size=3, bias=False),
        lambda: nn.GRU(4, 6, bias=False),
        lambda: nn.RNN(4, 6, 2),
    ],
)
def test_recurrent_layers_under_autocast(make):
    reference, features = make(), torch.randn(3, 2, 4)
    layer = copy.deepcopy(reference).cuda()
    with torch.autocast("cuda", torch.float16):
        output = layer(features.cuda())[0]
    expected = reference(features)[0]
    output.sum().backward()
    expected.sum().backward()
    assert output.dtype == torch.float16
    torch.testing.assert_close(
        [output.float(), *(weight.grad for weight in layer.parameters())],
        [expected, *(weight.grad for weight in reference.parameters())],
        check_device=False,
        atol=0.02,
        rtol=0.02,
    )


def test_a_histogram_of_integers():
    counts = torch.histc(torch.tensor([0, 2, 2, 7], device="cuda"), bins=3, min=0, max=2)
    assert (counts.dtype, counts.tolist()) == (torch.int64, [1, 0, 2])
