"""Lets the branches run that the skipped rounds of a cut loop would have taken.

A counter is an integer that goes up by the same amount each time a condition looks at it. In the rounds that stand for
the skipped ones, a condition on a counter comes out as it would have later, if the true loops are long enough for that:
`step % 1000 == 0` and `step == 5000` hold once, and `step > 5000` holds from then on.
"""

import operator
import sys
from dataclasses import dataclass, field
from typing import Any

from ..work_meter import Meter

RELAYS_ERRORS = True  # see _core/patching.py

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


@dataclass
class _Counter:
    value: int
    first_rounds: dict[int, int]  # how many rounds each running loop had begun when this counter started, by its id
    stride: int = 0
    is_steady: bool = False
    reached: set[Any] = field(default_factory=set)  # the marks that it has been made to reach


class Conditions:
    """The hooks that `rewrite` puts in comparisons. They are called only once `meter.is_cutting`."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._counters: dict[Any, _Counter] = {}

    def remainder(self, site: Any, count: Any, period: Any, wanted: Any) -> Any:
        result = count % period
        if type(count) is type(period) is type(wanted) is int and 0 <= wanted < period:
            counter = self._observe((site, period), count)
            if result == wanted:
                return result
            if period not in counter.reached and self._reaches(counter, period, (wanted - count) % period, False):
                return wanted
        return result

    def periodic(self, site: Any, symbol: str, count: Any, period: Any, wanted: Any) -> Any:
        return _COMPARISONS[symbol](self.remainder(site, count, period, wanted), wanted)

    def compare(self, site: Any, symbol: str, leaves: bool, count: Any, mark: Any) -> Any:
        """`leaves` says that the branch ends the loop, so that it must wait for the last round."""
        if symbol == "in":
            is_small = type(count) is int and type(mark) in (list, tuple, set, frozenset) and len(mark) <= 16
            return count in mark or (is_small and any(self.compare(site, "==", leaves, count, one) for one in mark))
        if type(count) is type(mark) is int:
            counter = self._observe(site, count)
            goal = mark + (symbol in (">", "<="))
            if goal in counter.reached:
                count = count if symbol in ("==", "!=") else max(count, goal)
            elif count < goal and self._reaches(counter, goal, goal - count, leaves):
                count = goal
        return _COMPARISONS[symbol](count, mark)

    def _observe(self, site: Any, value: int) -> _Counter:
        counter = self._counters.get(site)
        if counter is None or value < counter.value:
            rounds = {id(pace): pace.ran for pace in self._meter.running}
            counter = self._counters[site] = _Counter(value, rounds)
        elif stride := value - counter.value:
            counter.is_steady = counter.is_steady or stride == counter.stride
            counter.stride = min(stride, counter.stride) if counter.is_steady else stride  # a cut makes it jump
            counter.value = value
        return counter

    def _reaches(self, counter: _Counter, mark: int, distance: int, leaves: bool) -> bool:
        if not counter.is_steady:
            return False
        # A counter that has not yet outlived a round of some loop may start again with each of them.
        loops = [pace for pace in self._meter.running if pace.ran > counter.first_rounds.get(id(pace), 1)]
        # What is meant for the last round, as `i == len(loader) - 1` is, waits for it.
        waits = leaves or any(distance == counter.stride * pace.remaining for pace in loops)
        if not any(pace.is_in_last_round if waits else pace.is_forcing for pace in loops):
            return False
        rounds = 1
        for pace in loops:
            if not pace.is_left_to_feeders:
                rounds *= sys.maxsize if pace.length is None else pace.skipped + pace.remaining + 1
        if distance > counter.stride * rounds:
            return False
        counter.reached.add(mark)
        self._meter.novelties += 1
        return True
