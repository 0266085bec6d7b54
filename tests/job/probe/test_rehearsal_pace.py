"""The time left follows the pace at which the rehearsal really gets on."""

from types import SimpleNamespace

import pytest

from cudamedic._job.probe import rehearsal_pace
from cudamedic._job.probe.loops.iterators import Loop, Site


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(rehearsal_pace, "time", fake := SimpleNamespace(now=0.0, monotonic=lambda: fake.now))
    return fake


def run(clock, epochs, then_seconds):
    """Ten steps run in each second, and each epoch of 1,000 steps takes two."""
    measured = rehearsal_pace.RehearsalPace()
    for second in range(2 * epochs + then_seconds):
        clock.now = second
        if second < 2 * epochs and second % 2 == 0:
            measured.note_jump(Loop(Site("train.py", 9), 0, 0, lambda: None), 500 * second)
        latest = measured.seconds_a_step(10 * second)
    return latest


def test_an_inner_loop_that_jumps_in_each_epoch_counts(clock):
    assert run(clock, epochs=9, then_seconds=0) == pytest.approx(2 / 1000)


@pytest.mark.parametrize(("epochs", "then_seconds"), [(1, 0), (9, 30)])
def test_a_jump_that_does_not_come_again_does_not(clock, epochs, then_seconds):
    assert run(clock, epochs, then_seconds) == pytest.approx(1 / 10)
