"""The batch splitter. Its gradients are checked in one job, which runs on real GPUs too; its cutting on plain data."""

import collections
import dataclasses
import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from product import ROOT, cudamedic

from cudamedic import MisuseError
from cudamedic._api.batches import count_samples, cut, even_spans

JOB = ROOT / "benchmarks" / "jobs" / "split_batches.py"
Pair = collections.namedtuple("Pair", "image scale")


@dataclasses.dataclass(frozen=True)
class Record:
    rows: object


def test_pieces_give_the_whole_batchs_gradients_when_memory_runs_out():
    done = cudamedic("emulate", "--gpu", "2GiB", "--", sys.executable, JOB)
    checks = re.findall(r"@check\ndef (\w+)", JOB.read_text())
    assert (done.returncode, done.stdout.splitlines()) == (0, [f"ok {name}" for name in checks]), done.stderr


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 300), st.integers(1, 400))
def test_spans_are_few_even_and_cover_the_batch(samples, size):
    pieces = [list(range(samples))[span] for span in even_spans(samples, size)]
    lengths = [len(piece) for piece in pieces]
    assert [sample for piece in pieces for sample in piece] == list(range(samples))
    assert lengths[0] == max(lengths) <= min(size, min(lengths) + 1)
    assert (len(pieces) - 1) * size < samples


def test_a_piece_has_the_batchs_form():
    rows = np.arange(4)
    batch = collections.UserDict(a=[Pair(rows, 0.5), Record(rows)], names=tuple("wxyz"), none=None, one=np.array(7))
    assert count_samples(batch, 0) == 4
    piece = cut(batch, slice(1, 3), 0)
    assert type(piece) is collections.UserDict
    assert (piece["a"][0].image.tolist(), piece["a"][0].scale, piece["a"][1].rows.tolist()) == ([1, 2], 0.5, [1, 2])
    assert (piece["names"], piece["none"], piece["one"]) == (("x", "y"), None, 7)
    assert batch["a"][1].rows is rows


def test_time_first_sequences_and_a_range_of_samples():
    batch = np.zeros((9, 4, 2)), np.zeros(4)
    assert count_samples(batch, 1) == 4
    assert [part.shape for part in cut(batch, slice(0, 3), 1)] == [(9, 3, 2), (3,)]
    assert cut(range(9), slice(3, 6), 0) == range(3, 6)


@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        ({"x": np.zeros(4), "mask": np.zeros((1, 9))}, "`batch['x']` has 4 samples but `batch['mask']` has 1"),
        ((np.zeros(4), object()), "`batch[1]` is of type object"),
        ({"x": np.zeros(0)}, "no samples"),
        (None, "no samples"),
    ],
)
def test_what_might_be_cut_wrongly_is_refused(batch, reason):
    with pytest.raises(MisuseError, match=re.escape(reason)):
        count_samples(batch, 0)
