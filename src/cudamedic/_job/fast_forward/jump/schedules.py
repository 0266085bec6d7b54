"""Finds what the job steps on a schedule: a value that changes again as it did before, and that no jump moves.

`std -= 0.07` in every 25,000th iteration is one, and so is the count of a scheduler under gradient accumulation. The
job may clamp it, so its next change must really run. A best loss or a time changes by other amounts, and is none.
For a float that shrinks by a ratio, as a learning rate does, see drifts.py.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from .counters import motion_of
from .levels import ContentsReader, Knob
from .stand_ins import plain
from .variables import Variables


class _Course(NamedTuple):
    value: float
    earlier: float | None = None  # before its last change
    changed_at: int = 0
    gap: int | None = 0  # between its changes; None once that has varied
    is_stepped: bool = False
    due: frozenset[int] = frozenset()  # the iterations in which it may change again


class Schedules:
    def __init__(self, contents: ContentsReader) -> None:
        self._contents = contents
        self._courses: dict[int, _Course] = {}
        self.latest = "", 0  # the name of one that the latest iteration has stepped, and the iterations between steps

    def note(self, snapshot: Variables, even: Collection[int], now: int, cycles: Collection[int]) -> None:
        """`even` has the numbers that a jump moves. `cycles` are those of the recurring tests that have just held."""
        knobs = self._contents.knobs_in(snapshot.filled)
        in_arrays = set(knobs)
        for path, number in snapshot.numbers.items():
            if number.is_users and number.holder is not None:
                is_from_counter = path not in even and (m := motion_of(number.value)) and (m.is_even or m.ahead)
                knobs |= {} if is_from_counter else {path: Knob(plain(number.value), str(number.key))}
        courses, self.latest = {}, ("", 0)
        for path, knob in knobs.items():
            course = courses[path] = self._courses.get(path) or _Course(knob.value)
            if knob.value == course.value:
                continue
            gap = now - course.changed_at
            is_regular = bool(cycles) or (gap == course.gap and type(knob.value) is int)
            is_timed = path not in even and (is_regular if gap > 1 else path in in_arrays)
            is_stepped = is_timed and course.earlier is not None and _goes_on(course.earlier, course.value, knob)
            # One change says nothing, nor does one that breaks a schedule. And a gap may have had a jump in it.
            is_in_doubt = is_timed and (is_stepped or course.is_stepped or course.earlier is None)
            waits = [*(cycles if is_in_doubt else ()), *([gap] if is_stepped else ())]
            due = frozenset(now + each for each in waits)
            usual_gap = 0 if course.earlier is None else gap if course.gap in (0, gap) else None
            courses[path] = _Course(knob.value, course.value, now, usual_gap, is_stepped, due)
            self.latest = (knob.name, gap) if is_stepped else self.latest
        self._courses = courses

    def next_due(self, now: int) -> float:
        return min((due for course in self._courses.values() for due in course.due if due > now), default=math.inf)


def _goes_on(first: float, second: float, latest: Knob) -> bool:
    """By the same difference or the same ratio, as far as rounding allows."""
    third, is_whole = latest.value, type(latest.value) is int
    slack = 0 if is_whole else 4 * latest.epsilon * max(abs(first), abs(third))
    if (second - first) * (third - second) <= 0:
        return False
    if abs(third - second - (second - first)) <= slack:
        return True
    if not first or not (is_whole or abs(second) > abs(first)):
        return False
    ratio = second / first
    return abs(third - second * ratio) <= (1 + abs(ratio) if is_whole else slack)
