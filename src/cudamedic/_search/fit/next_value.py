"""Chooses the next value to try, from the curve that has been measured so far.

Memory is linear in a batch size, and may be quadratic in a length or a width, so a line or a parabola through the
nearest points usually lands on the answer. Steps, fragmentation and other failures fall back on bisection.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .ranges import Range

TOLERANCE = 0.02  # of the answer: values nearer to it than this are not told apart
_MAX_GROWTH = 16  # a curve is not trusted further than so many times its largest point
_GUIDED_TRIALS = 5  # after these, every other trial bisects
_SPOT_CHECK = 1.05
_USUAL_PACKING = 0.85  # gaps between tensors seldom cost more of the card than this leaves


@dataclass(frozen=True)
class Measurement:
    value: int
    fits: bool
    share: float | None  # of the room, that the job needs
    is_hole: bool = False  # it failed in a way that says nothing about its neighbours


def bracket(samples: Sequence[Measurement], span: Range) -> tuple[Measurement | None, Measurement | None]:
    """The largest value of the range that fits, and the smallest above it that does not."""
    inside = [s for s in samples if span.low <= s.value <= span.high and s.value % span.step == 0 and not s.is_hole]
    good = max((s for s in inside if s.fits), key=lambda s: s.value, default=None)
    bad = min((s for s in inside if good is None or s.value > good.value), key=lambda s: s.value, default=None)
    return good, bad


def next_value(samples: Sequence[Measurement], span: Range) -> int | None:
    """None once the answer is known."""
    good, bad = bracket(samples, span)
    low = good.value + 1 if good else span.low
    high = bad.value - 1 if bad else span.high
    curve = sorted((s.value, s.share) for s in samples if s.share is not None)
    crossing = _crossing(curve)
    is_fragmented = bad is not None and bad.share is not None and bad.share <= 1

    if good and bad and bad.value - good.value <= TOLERANCE * good.value:
        high = good.value
    elif is_fragmented:
        crossing = max(_roundest_middle(low, high), _USUAL_PACKING * high)
    elif bad and crossing >= bad.value:  # it failed, so the curve cannot say where the limit lies
        crossing = _roundest_middle(low, high) if good else low
    elif len(samples) > _GUIDED_TRIALS and len(samples) % 2:
        crossing = _roundest_middle(low, high)
    if (value := _nearest_untried(crossing, low, high, span.step, samples)) is not None:
        return value

    # Fragmentation can refuse one value and admit a larger one.
    if good and is_fragmented:
        larger = math.ceil(good.value * _SPOT_CHECK / span.step) * span.step
        if larger <= min(_crossing(curve), span.high) and all(s.value != larger for s in samples):
            return larger
    return None


def _nearest_untried(aim: float, low: int, high: int, step: int, samples: Sequence[Measurement]) -> int | None:
    tried = {sample.value for sample in samples}
    start = int(min(max(aim, low), high)) // step * step
    nearby = (start + sign * distance * step for distance in range(len(tried) + 2) for sign in (-1, 1))
    return next((value for value in nearby if low <= value <= high and value not in tried), None)


def _roundest_middle(low: int, high: int) -> int:
    """Limits tend to be round numbers."""
    if high < low:
        return low
    middle = math.isqrt(low * high)
    reach = (middle - low) // 2
    unit = 1 << (2 * reach + 1).bit_length() - 1
    return (middle + reach) // unit * unit


def _crossing(curve: list[tuple[int, float]]) -> float:
    """The value at which the job would need all the room."""
    if not curve:
        return math.inf
    below = [point for point in curve if point[1] <= 1]
    above = [point for point in curve if point[1] > 1 and (not below or point[0] > below[-1][0])]
    limit = _MAX_GROWTH * curve[-1][0]
    if len(below) + len(above) == 1:
        value, share = (below + above)[0]
        return min(value / share, limit)
    pair = [below[-1], above[0]] if below and above else below[-2:] or above[:2]
    (x0, y0), (x1, y1) = pair
    slope = (y1 - y0) / (x1 - x0)
    if slope <= 0:
        return limit if below else 0
    linear = x0 + (1 - y0) / slope
    third = min((point for point in curve if point not in pair), key=lambda p: abs(p[0] - linear), default=None)
    # Newton's form: y = y0 + slope (x - x0) + bend (x - x0) (x - x1).
    bend = ((third[1] - y1) / (third[0] - x1) - slope) / (third[0] - x0) if third else 0.0
    tangent = slope - bend * (x1 - x0)  # at x0
    discriminant = tangent**2 + 4 * bend * (1 - y0)
    if bend <= 0 or discriminant < 0 or tangent + math.sqrt(discriminant) <= 0:
        return min(linear, limit)
    return min(x0 + 2 * (1 - y0) / (tangent + math.sqrt(discriminant)), limit)
