"""What a job prints as it trains: tables of losses, memory figures, and endless chatter."""

import itertools
import string

import pytest

from cudamedic._collect.logs.skimming import Skimmer

OOM = "RuntimeError: CUDA error: out of memory\n"


def chatter(count):
    names = ("".join(letters) for letters in itertools.product(string.ascii_lowercase[:13], repeat=5))
    return [f"ERROR cuda:0 could not decode {name}.jpg {'.' * 900}\n" for name in itertools.islice(names, count)]


@pytest.mark.parametrize(
    "table",
    [
        "Step\tTraining Loss\n10\t2.31\n20\t{0}\n30\t{0}\n",
        "epoch     train_loss  valid_loss  time\n0         2.31    nan    00:12\n1         {0}    nan    00:12\n",
        "| Epoch | Training Loss |\n| 1 | 2.31 |\n| 2 | {0} |\n",
    ],
)
def test_the_training_loss_is_read_from_a_table(causes, table):
    assert causes(table.format("nan")) == ["non-finite"]
    assert causes(table.format("1.5")) == []


def test_rows_with_no_heading_are_not_losses(causes):
    assert causes("0  2.31\n1  nan\n2  nan\n") == []


@pytest.mark.parametrize(("total", "wanted"), [("0.4", []), ("0.0", ["non-finite"]), ("nan", ["non-finite"])])
def test_a_nan_term_counts_unless_the_total_is_sound(causes, total, wanted):
    assert causes(f"loss {total} mask_loss nan\n" * 3) == wanted


@pytest.mark.parametrize(("gain", "is_growth"), [(1, True), (0, False)])
def test_yolos_memory_column_is_followed(causes, gain, is_growth):
    rows = "".join(f"  {epoch}/99   {3 + gain * epoch}.1G   0.08   0.02   640\n" for epoch in range(8))
    assert (causes(rows + OOM)[0] == "memory-growth") is is_growth


def test_a_hint_that_keeps_coming_back_is_given_up():
    skimmer = Skimmer()
    skipped = [skimmer.can_skip(line) for line in chatter(300)]
    assert not skipped[0]
    assert all(skipped[-100:])


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("CUDA error: invalid device ordinal", "invalid-device"),
        ("Could not load library libcudnn_ops.so.9: cannot open shared object file", "library-missing"),
    ],
)
def test_a_failure_is_found_amid_chatter_that_shares_its_words(causes, failure, cause):
    lines = chatter(1600)
    assert causes("".join([*lines[:1400], f"\n{failure}\n\n", *lines[1400:]])) == [cause]


@pytest.mark.parametrize(("ceiling_mib", "is_growth"), [(9000, True), (4000, False)])
def test_growth_shows_when_every_rank_prints_the_figure(causes, ceiling_mib, is_growth):
    rows = "".join(f"step {step} max mem: {min(2000 + 700 * step, ceiling_mib)}\n" * 4 for step in range(10))
    assert (causes(rows + OOM)[0] == "memory-growth") is is_growth
