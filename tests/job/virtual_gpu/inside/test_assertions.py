"""Each check that a kernel makes on values fires on a bad value, and not on its near miss.

A real assertion would spoil the process, so the executor's listener ends the call before the driver hears of it.
"""

import gc

import pytest
import torch
import torch.nn.functional as F


def gpu(*values):
    return torch.tensor(values, device="cuda")


def scores(*shape):
    return torch.randn(shape, device="cuda")


# The call, a value that passes, and one that does not.
CALLS = {
    "one_hot": (lambda n: F.one_hot(gpu(0, n), 3), 2, 3),
    "bag offset": (lambda n: F.embedding_bag(gpu(0, 1), scores(2, 2), gpu(0, n)), 2, 3),
    "bag order": (lambda n: F.embedding_bag(gpu(0, 1), scores(2, 2), gpu(0, 1, n)), 1, 0),
    "max_unpool": (lambda n: F.max_unpool1d(scores(1, 1, 2), gpu([[0, n]]), 2), 3, 4),
    "searchsorted": (lambda n: torch.searchsorted(scores(2), scores(1), sorter=gpu(0, n)), 1, 2),
    "multilabel": (lambda n: F.multilabel_margin_loss(scores(1, 3), gpu([n, -1, 0])), 2, 3),
    "padded ctc": (lambda n: F.ctc_loss(scores(5, 1, 3), gpu([1, n, -100]), [5], [2]), 2, 3),
    "cudnn ctc": (lambda n: F.ctc_loss(scores(5, 1, 3), torch.tensor([1, n]).int(), [5], [2]), 2, 3),
}


class AssertedError(Exception):
    pass


@pytest.fixture(scope="module")
def listener():
    return next(thing for thing in gc.get_objects() if type(thing).__name__ == "GpuExecutor").listener


@pytest.mark.parametrize("name", CALLS)
def test_a_bad_value_asserts(name, listener, monkeypatch):
    def asserted(operator, violation):
        raise AssertedError

    call, good, bad = CALLS[name]
    monkeypatch.setattr(listener, "asserted", asserted)
    assert call(good).isfinite().all()
    with pytest.raises(AssertedError):
        call(bad)


@pytest.mark.parametrize("call", [torch.bincount, torch.repeat_interleave])
def test_a_negative_count_is_refused_on_the_host(call):
    with pytest.raises(RuntimeError, match="negative"):
        call(gpu(1, -1))
