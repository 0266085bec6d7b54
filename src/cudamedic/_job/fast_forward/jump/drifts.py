"""Finds what drifts: a number that the job builds up unevenly, the length of a container, or a depth of wrappers.

A jump would leave it behind, so that ids never outgrow their embedding, and a pool never runs out. So it must come to
rest first, if it goes into the model, holds GPU memory, or is a length that only falls. One that moves only when a
recurring test holds, as in every 1,000th iteration, needs only those iterations to run.

Blind spot: a float that shrinks by a ratio, as in schedules.py.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ...._core.source import accumulators
from ...._core.source.accumulators import Buildup
from ...probe import frames
from ...probe.loops.iterators import Loop
from .rounds import SURE_TO_HAVE_MET
from .variables import Level

_SHARE_TO_REST = 1 / 100  # of the loop's iterations, which must really run with no new extreme
_FEWEST_TO_REST = 64
_LENGTHS = Buildup.OF_CONTAINER, Buildup.OF_ARRAY
_UNEVEN_MOVES = 4  # fewer may come before a counter's period is known


class Round(NamedTuple):
    """A watched iteration."""

    stride: int
    loop_length: float
    is_announced: bool  # a counter has foretold it
    has_grown: bool  # in GPU memory


@dataclass
class _Course:
    level: Level
    lowest: float
    highest: float
    moved_at: int  # to a new extreme
    moves: int = 0
    longest_gap: int = 0
    uneven_moves: Counter[int] = field(default_factory=Counter)  # in each stride
    directions: set[bool] = field(default_factory=set)  # True for up
    ratio: float = 0.0
    rises: int = 0  # of GPU memory, with a move or just after it, when no variable holds the same tensor any more
    is_settled: bool = False  # it shrinks by a ratio, or is a length that starts again

    def has_new_extreme(self, level: Level, now: int, *, is_next: bool) -> bool:
        value, earlier, self.level = level.value, self.level.value, level
        if value == earlier:
            return False
        if level.buildup is Buildup.OF_NESTING:  # each new object may be one deeper
            value, earlier = self.highest + 1, self.highest
        self.directions.add(value > earlier)
        if level.buildup is Buildup.OF_NUMBER:
            ratio = value / earlier if is_next and earlier and isinstance(value, float) else 0.0
            self.is_settled |= 0 < ratio < 1 and math.isclose(ratio, self.ratio)
            self.ratio = ratio
        else:
            self.is_settled |= len(self.directions) > 1 and min(value, earlier) < max(self.highest, value) / 2
        if not (value < self.lowest or value > self.highest):
            return False
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        self.moves, self.longest_gap, self.moved_at = self.moves + 1, max(self.longest_gap, now - self.moved_at), now
        return True

    def is_at_rest(self, now: int, fewest: float) -> bool:
        """What goes only one way may yet move by a rare chance, unless it has moved often enough to show its pace."""
        if len(self.directions) > 1:
            return now - self.moved_at >= fewest
        return self.moves >= SURE_TO_HAVE_MET and now - self.moved_at >= max(
            fewest, SURE_TO_HAVE_MET * self.longest_gap
        )

    @property
    def holds_memory(self) -> bool:
        is_filling = self.level.buildup is Buildup.OF_CONTAINER and self.directions == {True}
        return is_filling and 2 * self.rises > self.uneven_moves.total()

    @property
    def is_running_out(self) -> bool:
        return self.level.buildup in _LENGTHS and self.directions == {False} and self.moves > 1 and self.level.value > 0


class Drifts:
    """Follows one run of one loop, across the pauses in its tracking."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._courses: dict[int, _Course] = {}
        self._drifting: list[_Course] = []
        self._growing: set[str] = set()
        self._now = self._jumped = 0  # the iterations that have really run, and the others
        self._has_just_jumped = False
        self._files = frozenset[str]()

    def note_jump(self, iterations: int) -> None:
        self._jumped, self._has_just_jumped = self._jumped + iterations, bool(iterations)

    def note(self, levels: dict[int, Level], even: Collection[int], latest: Round) -> None:
        """`even` has the numbers that a jump moves."""
        stride = latest.stride
        now = self._loop.position - self._jumped
        is_next, self._now = now - self._now == stride, now
        rest, self._drifting = max(_SHARE_TO_REST * latest.loop_length, _FEWEST_TO_REST), []
        for path, level in levels.items():
            course = self._courses.get(path) or _Course(level, level.value, level.value, now)
            self._courses[path] = course
            if has_moved := course.has_new_extreme(level, now, is_next=is_next):
                self._growing.update([level.name] if level.buildup in _LENGTHS else ())
                if is_next and not (latest.is_announced or self._has_just_jumped or path in even):
                    course.uneven_moves[stride] += 1
            course.rises += latest.has_grown and bool(course.uneven_moves) and now - course.moved_at <= stride
            is_moved_by_jump = path in even and course.uneven_moves[stride] < _UNEVEN_MOVES
            is_restless = (has_moved and is_next) or (course.uneven_moves and not course.is_at_rest(now, rest))
            if is_restless and not (course.is_settled or is_moved_by_jump):
                self._drifting.append(course)

    def obstacle(self) -> str:
        """Why the loop may not jump; or nothing."""
        return next(filter(None, map(self._danger_of, self._drifting)), "")

    def _danger_of(self, course: _Course) -> str:
        """An index into what grows along with it, as into a replay buffer, is always good."""
        level = course.level
        if course.is_running_out:
            return f"`{level.name}` keeps shrinking, and may run out"
        if course.holds_memory:
            return f"its GPU memory was still growing, with `{level.name}`"
        self._files = self._files or frozenset(file for file, is_users in list(frames.is_users.items()) if is_users)
        uses = accumulators.uses(self._files, level.name, level.buildup)
        line = min((use.line for use in uses if use.container not in self._growing), default=None)
        return f"line {line} uses `{level.name}`, which only the job can move on" if line else ""
