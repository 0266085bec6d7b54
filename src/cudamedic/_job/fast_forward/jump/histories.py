"""Tells from successive snapshots which numbers are counters, and how each moves."""

import math
from dataclasses import dataclass
from typing import Any

from .counters import Motion, Observer, is_tracked, motion_of, track
from .stand_ins import is_stand_in, plain
from .variables import Variables

_STREAK_AFTER_A_RESET = 3


@dataclass
class _History:
    value: Any
    change: Any = None  # in the latest iteration
    streak: int = 0  # of iterations with that change
    changes_seen: int = 0
    direction: int = 0
    has_turned: bool = False
    period: int = 0  # if it is kept as a remainder, as a ring buffer's position is
    lowest: int = 0  # of such a remainder
    is_period_guessed: bool = False  # from its resets, since no `%` gives it
    reset: tuple[int, int] | None = None  # from what to what it last fell back
    given: Any = None  # the tracked number that was last put in its place
    is_handle: bool = False  # a key that something else hands out, such as a task's id, which stays valid as it is

    def note(self, value: Any) -> None:
        if type(value) is int and value < self.value:
            self._note_reset(value)
        if not self.lowest <= value < self.lowest + self.period:  # the job has raised its period
            self.period, self.lowest, self.is_period_guessed = 0, 0, False
        change = value - self.value
        change = change % self.period if self.period else change
        is_same = self.change is not None and math.isclose(change, self.change, rel_tol=1e-9)
        self.value, self.change, self.streak = value, change, self.streak + 1 if is_same else 1
        self.changes_seen += 1
        if change:
            direction = 1 if change > 0 else -1
            self.has_turned |= direction == -self.direction
            self.direction = direction

    def _note_reset(self, value: int) -> None:
        """A count that starts again at the same point twice, as an episode's steps do, is a remainder too."""
        earlier, self.reset = self.reset, (self.value, value)
        step = self.change if type(self.change) is int else 0  # over 1 if the loop is watched in strides
        if self.reset == earlier and step > 0 and 0 <= value <= step and (self.value - value) % step == 0:
            self.period, self.lowest, self.is_period_guessed = self.value + step - value, value, True
        elif self.is_period_guessed:
            self.period, self.lowest, self.is_period_guessed = 0, 0, False

    def move(self, distance: float) -> None:
        self.value += distance
        if self.period:
            self.value = (self.value - self.lowest) % self.period + self.lowest

    def motion(self, sources: frozenset[int]) -> Motion | None:
        """None for a constant, and for what goes up and down as data do."""
        if self.is_handle:
            return None
        needed = _STREAK_AFTER_A_RESET if self.has_turned else min(2, self.changes_seen)
        if self.change and math.isfinite(self.change) and self.streak >= needed:
            return Motion(self.change, period=self.period)
        is_one_way = self.direction and not self.has_turned
        return Motion(self.direction, is_even=False, sources=sources) if is_one_way else None


class Histories:
    def __init__(self, directions: dict[int, int]) -> None:
        """`directions` are those in which some numbers are known to move, however seldom."""
        self._directions = directions
        self._histories: dict[int, _History] = {}
        self._motions: dict[int, Motion] = {}
        self._lengths: dict[int, tuple[int, int]] = {}
        self._positions: dict[int, tuple[Any, str]] = {}
        self.growing: dict[int, frozenset[int]] = {}  # the ids of containers, with the paths to the user's
        self.has_new_counter = False  # an integer of the user's has just moved for the first time
        self.unmovable = ""  # the name of something that has just moved on, and that a jump cannot move
        self.has_uneven_counters = False
        self._heads_to_settle = 0  # until a counter that has broken its stride is known for one again

    def note(self, snapshot: Variables, *, is_milestone: bool) -> bool:
        """Whether the integers move as they did. A constant that a milestone has changed is a constant still."""
        histories, earlier = {}, self._motions
        self._heads_to_settle, self.has_new_counter = max(self._heads_to_settle - 1, 0), False
        for path, number in snapshot.numbers.items():
            if number.holder is None:  # it cannot be moved, and is as a rule data, such as a transition's action
                continue
            if history := self._histories.get(path):
                if motion := motion_of(number.value):
                    history.period = motion.period or history.period
                history.is_handle |= is_tracked(history.given) and history.given.is_key and not is_tracked(number.value)
                is_first_move = history.change == 0 and not history.direction and plain(number.value) != history.value
                self.has_new_counter |= is_first_move and number.is_users and type(history.value) is int
                if is_milestone and history.change == 0 and not history.direction:
                    history.value = plain(number.value)
                history.note(plain(number.value))
                was_even = path in earlier and earlier[path].is_even
                if was_even and history.streak == 1 and (is_milestone or number.is_users):
                    self._heads_to_settle = _STREAK_AFTER_A_RESET
            histories[path] = history or _History(plain(number.value), direction=self._directions.get(path, 0))
        self._histories = histories
        moving = ((path, each) for path, each in histories.items() if each.direction)
        self._motions = {path: motion for path, each in moving if (motion := each.motion(_own(path, snapshot)))}
        counters = {path: motion for path, motion in self._motions.items() if type(histories[path].value) is int}
        self.has_uneven_counters = not all(motion.is_even for motion in counters.values())

        grown = ((path, now) for path, now in snapshot.lengths.items() if now[0] > self._lengths.get(path, now)[0])
        self.growing.update((identity, _own(path, snapshot)) for path, (_, identity) in grown)
        moved = [now[1] for path, now in snapshot.positions.items() if now != self._positions.get(path, now)]
        self.unmovable = next(iter(moved), "")
        self._lengths, self._positions = snapshot.lengths, snapshot.positions
        is_as_before = all(earlier.get(path) == motion for path, motion in counters.items() if motion.is_even)
        return is_as_before and not self._heads_to_settle

    @property
    def even(self) -> set[int]:
        """The paths to the numbers that a jump moves."""
        return {path for path, motion in self._motions.items() if motion.is_even}

    def rising_counters(self, snapshot: Variables) -> list[tuple[int, float]]:
        """The user's, each with its slope."""
        steady = ((path, each) for path, each in self._motions.items() if each.is_even and not each.period)
        own = ((self._histories[path].value, each.slope) for path, each in steady if snapshot.numbers[path].is_users)
        return [(value, slope) for value, slope in own if type(value) is int and slope > 0]

    def move_on(self, snapshot: Variables, iterations: int, observer: Observer) -> None:
        """Put tracked numbers in the place of the counters, as they will be after so many iterations."""
        for path, motion in self._motions.items():
            history = self._histories[path]
            if motion.is_even:
                history.move(iterations * motion.slope)
            history.given = track(history.value, motion, observer)
            snapshot.numbers[path].set(history.given)


def _own(path: int, snapshot: Variables) -> frozenset[int]:
    return frozenset([path] if path in snapshot.levels else ())


def restore(snapshot: Variables) -> None:
    for number in snapshot.numbers.values():
        if is_stand_in(number.value):
            number.set(plain(number.value))
