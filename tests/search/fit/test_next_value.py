"""The search's arithmetic, on made-up curves."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudamedic._search.fit.advice import plan_accumulation
from cudamedic._search.fit.next_value import TOLERANCE, Measurement, bracket, next_value
from cudamedic._search.fit.ranges import Range

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def search(share, span, start, fits=None):
    """The answer, and the number of trials after the first."""
    fits = fits or (lambda value: share(value) <= 1)
    samples, value = [], start
    while value is not None:
        samples.append(Measurement(value, fits(value), share(value)))
        value = next_value(samples, span)
        assert value is None or (span.low <= value <= span.high and value % span.step == 0)
        assert len(samples) < 60
    good, _ = bracket(samples, span)
    return good and good.value, len(samples) - 1


@pytest.mark.parametrize(
    ("share", "start", "largest", "most_trials"),
    [
        (lambda size: 0.05 + size / 182, 64, 172, 3),  # 0.95 x 182 = 172.9
        (lambda size: 0.05 + size / 182, 863, 172, 3),
        (lambda length: 0.1 + length / 8000 + (length / 3000) ** 2, 512, 2338, 4),
        (lambda size: max(0.6, 0.4 + size / 51), 2, 30, 5),  # the optimizer's step is the peak at first
        (lambda size: 1.5 + size / 1000, 32, None, 2),
    ],
)
def test_a_smooth_curve_takes_few_trials(share, start, largest, most_trials):
    found, trials = search(share, Range("size", 1, 65_536), start)
    assert found == largest
    assert trials <= most_trials


@quick
@given(
    fixed=st.floats(0.01, 1.2),
    scale=st.integers(1, 20_000),
    power=st.sampled_from([0.5, 1, 2, 3]),
    stair=st.sampled_from([1, 8, 100]),
    low=st.integers(1, 300),
    width=st.integers(16, 5000),
    step=st.sampled_from([1, 1, 16]),
    start=st.integers(1, 4096),
)
def test_any_rising_curve_is_solved(fixed, scale, power, stair, low, width, step, start):
    def share(value):
        return fixed + (math.ceil(value / stair) * stair / scale) ** power

    found, trials = search(share, Range("size", low, low + width, step), start)
    truth = max((value for value in range(low, low + width + 1) if value % step == 0 and share(value) <= 1), default=0)
    assert (found or 0) <= truth <= (found or 0) * (1 + TOLERANCE)
    assert trials <= 25


def test_fragmentation_is_bisected():
    found, trials = search(lambda size: size / 200, Range("size", 1, 1000), 64, fits=lambda size: size <= 170)
    assert 170 / (1 + TOLERANCE) <= found <= 170
    assert trials <= 8


def test_a_value_above_a_fragmented_one_is_tried():
    found, _ = search(lambda size: size / 200, Range("size", 1, 1000), 160, fits=lambda size: size in (160, 168))
    assert found == 168


@quick
@given(written=st.integers(2, 5000), part=st.floats(0, 0.999))
def test_accumulation_stays_near_the_effective_batch(written, part):
    largest = max(int(written * part), 1)
    plan = plan_accumulation(written, largest)
    assert 1 <= plan.batch_size <= largest
    assert abs(plan.batch_size * plan.steps - written) <= plan.steps / 2


def test_accumulation_prefers_an_exact_divisor():
    plan = plan_accumulation(256, 100)
    assert (plan.batch_size, plan.steps) == (64, 4)
