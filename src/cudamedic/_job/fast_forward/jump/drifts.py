"""Finds what drifts, and goes into the model: a number that the job builds up unevenly, or the length of a container.

A jump would leave it behind, so that ids which outgrow their embedding never would. It must come to rest first. One
that moves only when a recurring test holds, as in every 1,000th iteration, needs only those iterations to run.

Blind spot: a float that shrinks by a ratio, as in schedules.py.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from ...._core.source import accumulators
from ...._core.source.accumulators import Growth
from ...probe import frames
from ...probe.loops.iterators import Loop
from .variables import Level

_SHARE_TO_REST = 1 / 100  # of the loop's iterations, which must really run with no new extreme
_FEWEST_TO_REST = 64
_UNEVEN_MOVES = 4  # fewer may come before a counter's period is known


@dataclass
class _Course:
    value: float
    lowest: float
    highest: float
    ratio: float = 0.0
    is_settled: bool = False  # it shrinks by a ratio, or is a length that has started again
    moved_at: int = 0
    uneven_moves: Counter[int] = field(default_factory=Counter)  # in each stride

    def has_new_extreme(self, level: Level, *, is_next: bool) -> bool:
        if (value := level.value) != self.value:
            ratio = value / self.value if is_next and self.value and isinstance(value, float) else 0.0
            is_decaying = 0 < ratio < 1 and math.isclose(ratio, self.ratio)
            self.is_settled |= is_decaying if level.growth is Growth.OF_NUMBER else value < self.highest / 2
            self.value, self.ratio = value, ratio
        is_new = value < self.lowest or value > self.highest
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        return is_new


class Drifts:
    """Follows one run of one loop, across the pauses in its tracking."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._courses: dict[int, _Course] = {}
        self._drifting: list[Level] = []
        self._growing: set[str] = set()
        self._now = self._jumped = 0  # the iterations that have really run, and the others
        self._has_just_jumped = False
        self._files = frozenset[str]()

    def note_jump(self, iterations: int) -> None:
        self._jumped, self._has_just_jumped = self._jumped + iterations, bool(iterations)

    def note(
        self, levels: dict[int, Level], even: Collection[int], *, stride: int, length: float, is_announced: bool
    ) -> None:
        """`even` has the numbers that a jump moves. An iteration is announced if a counter has foretold it."""
        now = self._loop.position - self._jumped
        is_next, self._now = now - self._now == stride, now
        rest, self._drifting = max(_SHARE_TO_REST * length, _FEWEST_TO_REST), []
        for path, level in levels.items():
            course = self._courses.get(path) or _Course(level.value, level.value, level.value)
            self._courses[path] = course
            if has_moved := course.has_new_extreme(level, is_next=is_next):
                course.moved_at = now
                self._growing.update(() if level.growth is Growth.OF_NUMBER else [level.name])
                if is_next and not (is_announced or self._has_just_jumped or path in even):
                    course.uneven_moves[stride] += 1
            is_moved_by_jump = path in even and course.uneven_moves[stride] < _UNEVEN_MOVES
            is_restless = (has_moved and is_next) or (course.uneven_moves and now - course.moved_at < rest)
            if is_restless and not (course.is_settled or is_moved_by_jump):
                self._drifting.append(level)

    def obstacle(self) -> str:
        """Why the loop may not jump; or nothing."""
        return next(filter(None, map(self._use_of, self._drifting)), "")

    def _use_of(self, level: Level) -> str:
        """An index into what grows along with it, as into a replay buffer, is always good."""
        self._files = self._files or frozenset(file for file, is_users in list(frames.is_users.items()) if is_users)
        uses = accumulators.uses(self._files, level.name, level.growth)
        line = min((use.line for use in uses if use.container not in self._growing), default=None)
        return f"line {line} uses `{level.name}`, which only the job can move on" if line else ""
