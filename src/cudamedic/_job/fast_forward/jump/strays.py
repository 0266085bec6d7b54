"""Finds the counts that are not tracked, by what the user's code does with them. A jump could pass over their tests.

One may be kept where no walk over the variables finds it: in a hook, a `multiprocessing.Value` or an optimizer's state.
Or it may have come from a tracked counter by a way that loses track, as into a tensor, a date or a file.
"""

import contextlib
import datetime
import re
import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from ...._core.source.syntax import Line
from ... import private_torch
from ...operators import host
from ...probe import frames
from .counters import is_moving
from .levels import ContentsReader
from .rounds import Rounds
from .stand_ins import plain
from .traits import is_instance
from .variables import Variables

_ROUNDS_TO_BE_SURE = 3  # in which an operand has moved the same way
_FALLS_OF_DATA = 2  # a count that starts again has by then been through all its values
_CHANGES_OF_A_RECURRING_TEST = 4
_LOOK_AHEAD_SECONDS = 1.0  # after which the answer is taken to change
_MOST_STEPS = 256  # that are kept for one statement in one round
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_LONGEST_TEXT = 256
_ORDERED = int, Decimal, datetime.date, datetime.datetime, datetime.timedelta
_MAY_COMPUTE_ITEMS = "torch", "numpy", "pandas"


@dataclass
class _Operand:
    number: Any
    is_rising: bool | None = None
    step: Any = None  # its smallest
    falls: int = 0  # the moves against its first direction
    moves: int = 0  # since the latest of those
    moved_in: Rounds | None = None
    rounds: int = 0  # in which it has moved since then

    def note(self, number: Any, now: int, *, is_foretold: bool) -> None:
        """A move that a milestone has foretold, as of `step // 1000`, is no sign of a stray."""
        earlier, self.number = self.number, number
        if number == earlier or is_foretold:
            return
        step, is_rising = number - earlier, number > earlier
        if self.is_rising not in (None, is_rising):
            self.falls, self.moves, self.rounds, self.moved_in = self.falls + 1, 0, 0, None
            return
        self.is_rising, self.step = is_rising, min(self.step or step, step, key=abs)
        self.moves, self.rounds = self.moves + 1, self.rounds + (self.moved_in is None or self.moved_in.last != now)
        self.moved_in = self.moved_in or Rounds(now)
        self.moved_in.last = now


@dataclass
class _Test:
    function: Callable[..., Any]
    operands: dict[int, _Operand] = field(default_factory=dict)
    values: tuple[Any, ...] = ()  # of all its operands, once one of them moves
    milestones: int = 0  # that had been passed when it was last made
    answer: bool | None = None
    changes: int = 0
    will_change: bool | None = None

    @property
    def line(self) -> Line:
        return self.function.__code__.co_filename, self.function.__code__.co_firstlineno

    @property
    def strays(self) -> dict[int, _Operand]:
        return {at: each for at, each in self.operands.items() if each.moves and each.falls < _FALLS_OF_DATA}

    def answer_after(self, moves: int) -> bool | None:
        values = list(self.values)
        with contextlib.suppress(Exception):
            for at, stray in self.strays.items():
                values[at] = _with_number(values[at], stray.number + moves * stray.step)
            return bool(self.function(*values))
        return None

    def changes_within(self, moves: float) -> bool:
        count, deadline = 1, time.monotonic() + _LOOK_AHEAD_SECONDS
        while count <= moves and self.answer_after(count) == self.answer and time.monotonic() < deadline:
            count += 1
        return count <= moves


class _Steps(NamedTuple):
    """What one statement has stored in one round, by the ids."""

    stored: dict[int, Any]
    unfound: set[Any]  # of the round before, as its variables were walked


class Strays:
    """Of one run of one loop. Rounds are watched iterations."""

    def __init__(self, contents: ContentsReader) -> None:
        self.contents = contents
        self._tests: dict[Hashable, _Test | None] = {}
        self._steps: dict[Line, _Steps] = {}
        self._carried: dict[Line, bool] = {}  # whether the latest step began where the round before had ended
        self._unfound: Line | None = None
        self._round = self._milestones = 0

    def pass_milestone(self) -> None:
        self._milestones += 1

    def hear_test(self, site: Hashable, function: Callable[..., Any], values: tuple[Any, ...]) -> None:
        """What a loader's code tests is the scan's affair."""
        if site not in self._tests:
            self._tests[site] = None if frames.is_in_loader(sys._getframe()) else _Test(function)
        if (test := self._tests[site]) is None:
            return
        is_foretold, test.milestones = test.milestones != self._milestones, self._milestones
        for at, value in enumerate(values):
            if (number := self._number_in(value)) is None:
                test.operands.pop(at, None)
            elif (known := test.operands.get(at)) and type(known.number) is type(number):
                with contextlib.suppress(TypeError):  # only one of two times has a zone
                    known.note(number, self._round, is_foretold=is_foretold)
            else:
                test.operands[at] = _Operand(number)
        if not test.strays:
            test.values, test.answer, test.will_change = (), None, None
            return
        test.values, earlier = tuple(map(plain, values)), test.answer
        test.answer = test.answer_after(0)
        if earlier not in (None, test.answer):
            test.changes, test.will_change = test.changes + 1, None

    def before_step(self, site: Line, *place: Any) -> None:
        """A count that starts again in each round goes on from what this round has stored."""
        steps, number = self._steps.get(site), _plain_number_at(*place)
        self._carried[site] = steps is not None and number in steps.unfound and id(number) not in steps.stored

    def after_step(self, site: Line, *place: Any) -> None:
        if (number := _plain_number_at(*place)) is not None:
            steps = self._steps.setdefault(site, _Steps({}, set()))
            if self._carried.get(site) and number not in steps.unfound:
                self._unfound = site
            steps.stored[id(number)] = number
            if len(steps.stored) > _MOST_STEPS:
                del steps.stored[next(iter(steps.stored))]

    def obstacle(self, snapshot: Variables, rounds_left: float) -> str:
        """Why the iteration that has just ended may not stand for later ones; or nothing."""
        now, self._round = self._round, self._round + 1
        found = {id(number.value) for number in snapshot.numbers.values()} if self._steps else set()
        for site, steps in list(self._steps.items()):
            self._steps[site] = _Steps({}, {each for key, each in steps.stored.items() if key not in found})
        if self._unfound:
            return f"{frames.shown(self._unfound)} counts in a place that only the job can reach"
        tests = [test for test in list(self._tests.values()) if test and _lies_ahead(test, now, rounds_left)]
        return f"{frames.shown(tests[0].line)} tests a count that cannot be followed" if tests else ""

    def _number_in(self, value: Any) -> Any:
        """None for what is tracked. A fraction may be a placeholder, which moves one way too."""
        if is_moving(value):
            return None
        if type(value) is str:
            found = _LAST_NUMBER.search(value) if len(value) <= _LONGEST_TEXT else None
            return found and int(found[0])
        value = plain(value)
        if is_instance(value, "torch", "Tensor"):
            with private_torch.no_torch_function(), host.plain_dispatch():
                value = value.item() if value.numel() == 1 and not self.contents.is_skipped(value) else None
        elif is_instance(value, "numpy", "generic", "ndarray") and value.size == 1:
            value = value.item()
        if type(value) is float and value.is_integer():
            return int(value)
        return value if type(value) in _ORDERED else None


def _lies_ahead(test: _Test, now: int, rounds_left: float) -> bool:
    """Whether its answer may yet change."""
    if test.changes >= _CHANGES_OF_A_RECURRING_TEST or test.answer is None:
        return False
    paces = []
    for stray in test.strays.values():
        if (rounds := stray.moved_in) is None:
            continue
        rounds.end(now, is_announced=False)
        if stray.rounds < _ROUNDS_TO_BE_SURE:
            if rounds.last == now:
                return True
        elif not rounds.is_overdue(now):
            paces.append(stray.moves / (rounds.last - rounds.first))
    if paces and test.will_change is None:
        test.will_change = test.changes_within(max(paces) * rounds_left)
    return bool(paces and test.will_change)


def _with_number(value: Any, number: Any) -> Any:
    """Like `value`, but for its number."""
    if type(value) is str:
        return _LAST_NUMBER.sub(lambda found: str(number).zfill(len(found[0])), value)
    return number if type(value) in _ORDERED else value * 0 + number


def _plain_number_at(holder: Any, *key: Any) -> Any:
    """A value, or an item by its container and key. None if it is tracked, or is an array's."""
    if key:
        kind = type(holder)
        if str(kind.__module__).startswith(_MAY_COMPUTE_ITEMS):
            return None
        try:
            holder = dict.get(holder, key[0]) if issubclass(kind, dict) else holder[key[0]]
        except (LookupError, TypeError):  # the job is about to meet it
            return None
    return holder if type(holder) in (int, float) else None
