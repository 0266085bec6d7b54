"""Follows one level through the watched iterations, and tells whether it has come to rest."""

import math
from collections import Counter
from dataclasses import dataclass, field

from ...._core.source.buildups import NUMBERS, Buildup
from .levels import Level
from .rounds import SURE_TO_HAVE_MET

LENGTHS = Buildup.OF_CONTAINER, Buildup.OF_ARRAY
_MARGIN = 1 / 16  # of its range, by which a float that goes both ways must pass an extreme
_SWING = 1 / 4  # of its range
_SWINGS_TO_BE_BOUNDED = 48  # a random walk makes so many within its range about once in 100,000 times
_SWINGS_IN_A_LEAP = 12  # as when an episode starts again
_MOST_STEPS_TO_A_TURN = 16  # of a random walk, on average
_LOWS_TO_A_HIGH = 3  # a length that only varies has about as many of each
_LOG_OF_TINY = math.log(1e-30)  # what float32 can still divide by


@dataclass
class Swings:
    """Tells a number that is drawn back to a middle from a random walk, which only rests between its extremes."""

    peak: float
    is_rising: bool = True
    count: int = 0  # since the latest new extreme
    latest: int = 0

    def note(self, value: float, size: float, now: int, *, is_leap: bool) -> None:
        if (value > self.peak) == self.is_rising:
            self.peak = value
        elif abs(value - self.peak) >= size:
            self.peak, self.is_rising, self.count, self.latest = value, not self.is_rising, self.count + 1, now
        self.count += _SWINGS_IN_A_LEAP * is_leap


@dataclass
class _Steps:
    """Tells a random walk, which may go one way for a while, from a counter, which turns only to start again."""

    latest: float = 0.0
    count: int = 0
    turns: int = 0

    def note(self, step: float) -> None:
        self.turns += bool(self.latest) and -4 < step / self.latest < -1 / 4
        self.latest, self.count = step, self.count + 1

    @property
    def are_random(self) -> bool:
        return self.turns > 1 and self.count < _MOST_STEPS_TO_A_TURN * self.turns


@dataclass
class _Decay:
    """Of a float that shrinks by a ratio."""

    ratio: float = 0.0
    changed_at: int = 0  # in the loop's position
    log_each: float = 0.0  # iteration, once the same ratio has come twice

    def note(self, ratio: float, position: int) -> None:
        if 0 < ratio < 1 and math.isclose(ratio, self.ratio):
            self.log_each = min(self.log_each, math.log(ratio) / max(position - self.changed_at, 1))
        self.ratio, self.changed_at = ratio, position

    def vanishes(self, value: float, iterations: float) -> bool:
        return bool(value) and math.log(abs(value)) + self.log_each * iterations < _LOG_OF_TINY


@dataclass
class Trail:
    level: Level
    lowest: float
    highest: float
    first_seen: int
    moved_at: int  # to a new extreme
    swings: Swings
    steps: _Steps = field(default_factory=_Steps)
    decay: _Decay = field(default_factory=_Decay)
    moves: int = 0
    lows: int = 0  # those of them that went down
    longest_gap: int = 0
    uneven_moves: Counter[int] = field(default_factory=Counter)  # in each stride
    directions: set[bool] = field(default_factory=set)  # True for up
    rises: int = 0  # of GPU memory, with a move or just after it, when no variable holds the same tensor any more
    highest_at_restart: float = 0.0  # of a length, when it last fell by half
    is_wrapped: bool = False  # its latest object holds the one before
    is_growing: bool = False  # its latest extreme is its largest in size
    left_behind_in: int = 0  # the stride, by the latest jump that did so
    has_missed_moves: bool = False  # it has moved unannounced in that stride, so no jump can make it true again
    has_shown_moves: bool = False  # one while the loop was not watched says nothing of when the next may come
    watched_moves: int = 0  # after the first it is tracked, so that the tests which follow the second are heard

    def has_new_extreme(self, level: Level, now: int, position: int, *, is_next: bool) -> bool:
        value, earlier, self.level = level.value, self.level.value, level
        if value == earlier:
            return False
        if level.buildup is Buildup.OF_NESTING:  # each new object may be one deeper
            value, earlier = self.highest + 1, self.highest
        self.directions.add(value > earlier)
        self.steps.note(value - earlier)
        if level.buildup in LENGTHS:
            half = max(self.highest, value) / 2
            only_wanders = self.steps.are_random and not (is_next and abs(value - earlier) >= half)
            if len(self.directions) > 1 and min(value, earlier) < half and not only_wanders:
                self.highest_at_restart = max(self.highest, value)
        elif isinstance(value, float):
            self.decay.note(value / earlier if is_next and earlier else 0.0, position)
        if self._is_within_range(value):
            size, step = _SWING * (self.highest - self.lowest), abs(value - earlier)
            self.swings.note(value, size, now, is_leap=is_next and step >= size and step != 1)
            return False
        self.lows += value < self.lowest
        self.is_growing = abs(value) > max(-self.lowest, self.highest)
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        self.moves, self.longest_gap, self.moved_at = self.moves + 1, max(self.longest_gap, now - self.moved_at), now
        self.swings = Swings(value, is_rising=value > earlier, latest=now)
        return True

    def _is_within_range(self, value: float) -> bool:
        """The margin never takes in zero."""
        has_margin = isinstance(value, float) and len(self.directions) > 1
        margin = _MARGIN * (self.highest - self.lowest) if has_margin else 0
        below, above = (min(margin, abs(edge) / 2) for edge in (self.lowest, self.highest))
        return not (value < self.lowest - below or value > self.highest + above)

    def is_at_rest(self, now: int, fewest: float) -> bool:
        """What goes only one way may yet move by a rare chance, unless it has moved often enough to show its pace."""
        if now - self.moved_at < fewest:
            return False
        if len(self.directions) > 1:
            is_still = now - self.swings.latest >= max(fewest, self.swings.latest - self.first_seen)
            return is_still or self.swings.count >= _SWINGS_TO_BE_BOUNDED
        return self.moves >= SURE_TO_HAVE_MET and now - self.moved_at >= SURE_TO_HAVE_MET * self.longest_gap

    @property
    def starts_again(self) -> bool:
        """A backlog also falls to nothing at first, and only then outgrows that."""
        return 0 < self.highest <= 2 * self.highest_at_restart

    @property
    def is_count(self) -> bool:
        return isinstance(self.level.value, int) and self.level.buildup in (*NUMBERS, *LENGTHS)

    @property
    def holds_memory(self) -> bool:
        is_filling = self.level.buildup is Buildup.OF_CONTAINER and self.directions == {True}
        return is_filling and 2 * self.rises > self.uneven_moves.total()

    @property
    def is_running_out(self) -> bool:
        """A pool that also gains a few items may."""
        is_falling = self.lows > max(1, _LOWS_TO_A_HIGH * (self.moves - self.lows))
        return self.level.buildup in LENGTHS and is_falling and self.level.value > 0

    def may_outgrow_type(self, now: int, iterations_left: float) -> bool:
        """At twice its pace so far."""
        pace = 2 * (self.highest - self.lowest) / max(now - self.first_seen, 1)
        return self.is_growing and abs(self.level.value) + pace * iterations_left > self.level.ceiling
