"""Lets a loop meet, before it jumps, the extremes of the random numbers that it would have drawn.

Such a number may decide a size, an index or a branch. The job is handed the lowest and the highest of the iterations to
come, one at a time; then high and low ones for all its expressions at once. They are worked out if the distribution is
known, and else drawn from a copy of the job's generator. First comes a value that the real run is sure to reach, so
that an error is the job's. After a rarer one, an error is only possible. Of a few equally likely integers, it is handed
each; of other uniform or normal numbers, one from between each two with which it compares them.
"""

import math
import os
import threading
from types import FrameType
from typing import Any, NamedTuple

from ...._core.facts.progress import Draw
from ...._core.source import syntax
from ... import private_torch
from ...probe import frames
from ...probe.loops.iterators import Loop, Loops
from . import coincidences, generators
from .distributions import Uniform, distribution_of
from .generators import RandomCall
from .rounds import RUNS_AHEAD, SURE_TO_HAVE_MET, Rounds
from .thresholds import Thresholds

RELAYS_ERRORS = True  # see _core/patching.py

_STEPS_TO_GET_PAST = 2  # what one step keeps may fail the next
_AFFORDABLE_EXPRESSIONS = 4  # more must share as many draws
_MOST_SECONDS = 40  # of drawing ahead, for one extreme. A loop that needs more cannot jump.
_FEW_VALUES = 64
_NUMBERS_IN_A_CALL = 256  # that take as long to draw as the call itself does


class _Turn(NamedTuple):
    sign: int
    is_sure: bool
    joint_round: int = 0  # in which others get theirs too
    chance: float = 0.0  # of one draw's going as far, in such a round
    share: float = 0.0  # by which that is raised, where two would hardly ever be equal


_JOINT = _Turn(0, is_sure=False)  # it waits for the others, and then gives way to its rounds
_BETWEEN = _Turn(0, is_sure=True)  # it lasts while there are values left
_TURNS = _Turn(-1, True), _Turn(1, True), _BETWEEN, _Turn(-1, False), _Turn(1, False)


class _Expression:
    """One that draws."""

    def __init__(self, frame: FrameType, now: int, progress: float, *, is_scalar: bool) -> None:
        self.line = frame.f_code.co_filename, frame.f_lineno
        self.rounds = Rounds(now)
        self.turns = [] if frames.is_in_loader(frame) else [*_TURNS, *([_JOINT] if is_scalar else [])]
        self.first_progress = progress
        self.calls = 0  # since the first, in iterations that count as progress
        self.met: set[float] = set()  # the first few numbers that the job has had
        self.is_scalar = is_scalar
        self.to_come = 0.0  # calls
        self.is_too_frequent = False
        self.reach = {-1: -math.inf, 1: -math.inf}  # of what the job has had
        self.thresholds = Thresholds()
        self.found: dict[tuple[int, str], list[Any]] = {}


class _Handed(NamedTuple):
    draw: Draw
    loop: Loop
    position: int
    steps: int
    thresholds: Thresholds | None = None  # if they are being learnt


class ExtremeDraws:
    def __init__(self, loops: Loops) -> None:
        self._loops = loops
        self._expressions: dict[tuple[int, int], _Expression] = {}
        self._open: dict[_Expression, None] = {}  # those that stand in the way of a jump
        self._loop: Loop | None = None
        self._round = 0
        self._progress = 0.0  # the iterations that have been watched, each as a share of those that were left
        self._handed: _Handed | None = None  # until the job has got past it
        self._ended_loop: Draw | None = None
        self._joint_round = 0
        self.may_repeat = False  # the loop seeds a generator, and so may count on the numbers that it gives
        self.is_wanted = False  # a jump is, so the job may be handed numbers
        self.is_advancing = False  # a tracker tells of each iteration
        loops.on_iteration.append(self._note_iteration)
        loops.on_close.append(self._note_end)

    @property
    def unpassed(self) -> Draw | None:
        """What the job has been handed, and has not got past."""
        return self._handed.draw if self._handed else self._ended_loop

    @property
    def are_untried(self) -> bool:
        return bool(self._open)

    @property
    def ends(self) -> set[tuple[float, float]]:
        """The lowest and the highest that the job has had, of each single number that has had all its turns."""
        tried = (each for each in self._expressions.values() if each.is_scalar and not each.turns)
        return {(-each.reach[-1], each.reach[1]) for each in tried}

    def advance(self, loop: Loop, share: float) -> None:
        """The loop has moved on by a share of all that was left."""
        self._loop = loop
        self._progress += share

    def obstacle(self, *, is_announced: bool) -> str:
        """Why the iteration that has just ended may not stand for later ones; or nothing."""
        now, self._round = self._round, self._round + 1
        self._open = {
            each: None for each in self._open if each.rounds.end(now, is_announced=is_announced) and each.turns
        }
        waiting = next(iter(self._open), None) if self.is_wanted else None
        if waiting or self._handed:
            place = syntax.place(*waiting.line) if waiting else self._handed and self._handed.draw.place
            why = "too many to be drawn ahead" if waiting and waiting.is_too_frequent else "whose extremes were untried"
            return f"line {place and place.shown_line} draws random numbers, {why}"
        return ""

    def note(self, frame: FrameType, call: RandomCall, result: Any) -> Any:
        """Gives the result that the job is to get."""
        loop, size, key = self._loop, generators.count_numbers(result), frames.instruction_of(frame)
        if private_torch.is_in_backward() and key in self._expressions:  # a checkpoint must draw the same again
            self._expressions[key].turns.clear()
        if not (size and loop and loop.thread == threading.get_ident() and self._loops.meter.first_pid == os.getpid()):
            return result
        if (expression := self._expressions.get(key)) is None:
            if not call.affordable_draws:
                return result
            expression = self._expressions[key] = _Expression(frame, self._round, self._progress, is_scalar=size == 1)
        else:
            expression.calls += self.is_advancing
        if not expression.turns or not call.affordable_draws:
            return result
        expression.rounds.last, self._open[expression] = self._round, None
        if not getattr(result, "is_cuda", False):
            _note_reach(expression, result)
        has_pace = expression.calls and self._progress > expression.first_progress
        if not (self.is_wanted and has_pace and loop in self._loops.running):
            return result
        to_come = expression.to_come = expression.calls / (self._progress - expression.first_progress)
        is_costly = to_come > _MOST_SECONDS * _affordable(call, result)
        expression.is_too_frequent = is_costly and distribution_of(call, result) is None
        while not expression.is_too_frequent and self._is_turn_of(expression):
            turn = expression.turns[0]
            if turn == _BETWEEN:
                value, is_sure = _between(expression, call, result, to_come)
            else:
                value, is_sure = self._choose(expression, turn, call, result, to_come), turn.is_sure
            if value is None or turn != _BETWEEN:
                del expression.turns[0]
            if value is not None:
                is_watched = bool(turn.sign and turn.is_sure and _can_be_watched(call, result))
                self._hand_over(loop, expression, turn._replace(is_sure=is_sure), value, is_watched=is_watched)
                given = generators.in_place_of(result, value)
                return expression.thresholds.watching(given) if is_watched else given
        return result

    def note_conversion(self, number: Any) -> Any:
        """By `item`, `int` or `float`, as a tensor's is before it is compared. Gives what the job is to get."""
        handed = self._handed
        if handed and handed.thresholds and type(number) in (int, float) and number == handed.draw.value:
            return handed.thresholds.watching(number)
        return number

    def _is_turn_of(self, expression: _Expression) -> bool:
        if self._handed is None:
            self._begin_joint_round()
        if not expression.turns or expression.turns[0] is _JOINT:
            return False
        joint_round = expression.turns[0].joint_round
        return joint_round <= self._joint_round if joint_round else self._handed is None

    def _begin_joint_round(self) -> None:
        """If no other turn is left. Two of the numbers are together as rare as one extreme."""
        waiting = [each for each in self._open if each.turns]
        if waiting and all(each.turns[0] is _JOINT for each in waiting):
            chance = (RUNS_AHEAD * max(1, *(each.to_come for each in waiting))) ** -0.5
            for position, each in enumerate(waiting):
                signs = enumerate(coincidences.signs_of(position, len(waiting)), self._joint_round + 1)
                each.turns = [_Turn(sign, False, number, chance, position / len(waiting)) for number, sign in signs]
        rounds = (each.turns[0].joint_round for each in waiting if each.turns and each.turns[0].joint_round)
        self._joint_round = max(min(rounds, default=0), self._joint_round)

    def _choose(self, expression: _Expression, turn: _Turn, call: RandomCall, result: Any, to_come: float) -> Any:
        """None if the job has had as much already."""
        if turn.joint_round:
            return _jointly(turn, call, result)
        if turn.is_sure and to_come < SURE_TO_HAVE_MET:
            return None
        known, size = distribution_of(call, result), generators.count_numbers(result)
        value: Any
        if known:
            meetings = SURE_TO_HAVE_MET if turn.is_sure else 1 / RUNS_AHEAD
            value = call.giving(known.reached(turn.sign, meetings / (to_come * size)))
        else:
            value = self._drawn_ahead(expression, turn.sign, call, result, to_come)[-1 if turn.is_sure else 0]
            if getattr(value, "shape", ()) != getattr(result, "shape", ()):  # an argument's id has passed to another
                return None
        is_farther = generators.reach(value, turn.sign) > expression.reach[turn.sign]
        return value if is_farther or (turn.is_sure and _can_be_watched(call, result)) else None

    def _drawn_ahead(
        self, expression: _Expression, sign: int, call: RandomCall, result: Any, to_come: float
    ) -> list[Any]:
        """The farthest, down to one that the real run is sure to reach. They are never of fewer draws than it makes."""
        if (key := (sign, call.arguments)) not in expression.found:
            affordable = _affordable(call, result) * min(_AFFORDABLE_EXPRESSIONS / len(self._open), 1)
            count = math.ceil(min(RUNS_AHEAD * to_come, max(affordable, to_come)))
            expression.found[key] = call.farthest(sign, count, math.ceil(SURE_TO_HAVE_MET * count / to_come))
        return expression.found[key]

    def _hand_over(self, loop: Loop, expression: _Expression, turn: _Turn, value: Any, *, is_watched: bool) -> None:
        """Ranks may count on drawing the same numbers, so in their case nothing is sure."""
        _note_reach(expression, value)
        peers = self._loops.meter.peers
        is_sure = turn.is_sure and not self.may_repeat and (peers is None or peers.store is None)
        sign = turn.sign or 1
        draw = Draw(syntax.place(*expression.line), sign * generators.reach(value, sign), is_sure)
        thresholds = expression.thresholds if is_watched else None
        self._handed = _Handed(draw, loop, loop.position, self._loops.steps(), thresholds)
        self._loops.meter.extreme_draws += 1

    def _note_iteration(self, loop: Loop) -> None:
        if handed := self._handed:
            iterations = loop.position - handed.position if loop is handed.loop else 0
            if max(iterations + 1, self._loops.steps() - handed.steps) >= _STEPS_TO_GET_PAST:
                self._handed = None

    def _note_end(self, loop: Loop, _frame: FrameType | None) -> None:
        """If the number has ended the loop, the real one would have gone further."""
        if self._handed and self._handed.loop is loop:
            if loop.position != loop.length:
                self._ended_loop = self._handed.draw
            self._handed = None


def _affordable(call: RandomCall, result: Any) -> float:
    """The calls that take about a second."""
    return call.affordable_draws / max(generators.count_numbers(result) / _NUMBERS_IN_A_CALL, 1)


def _jointly(turn: _Turn, call: RandomCall, result: Any) -> Any:
    """Integers of one range come out equal, if they would in some real run."""
    if (known := distribution_of(call, result)) is None:
        return call.farthest(turn.sign, math.ceil(min(1 / turn.chance, call.affordable_draws)), 1)[0]
    may_be_equal = isinstance(known, Uniform) and known.size * turn.chance**2 <= 1
    return call.giving(known.reached(turn.sign, turn.chance * (1 if may_be_equal else 1 + turn.share)))


def _can_be_watched(call: RandomCall, result: Any) -> bool:
    """Of a few values it is handed each anyway."""
    known = distribution_of(call, result) if generators.count_numbers(result) == 1 else None
    return known is not None and not (isinstance(known, Uniform) and known.size <= _FEW_VALUES)


def _between(expression: _Expression, call: RandomCall, result: Any, to_come: float) -> tuple[Any, bool]:
    """A value that the job has yet to get, or None; and whether a real run is sure to get its like."""
    known = distribution_of(call, result)
    if known and generators.count_numbers(result) == 1:
        if isinstance(known, Uniform) and (value := _unmet(expression, known, to_come)) is not None:
            return call.giving(value), True
        if found := expression.thresholds.next_unmet(known, expression.met, 1 / (RUNS_AHEAD * to_come)):
            return call.giving(found.value), found.chance * to_come >= SURE_TO_HAVE_MET
    return None, False


def _unmet(expression: _Expression, known: Uniform, to_come: float) -> float | None:
    """One of a few values that a real run is sure to get. Bounds that move would never run out of them."""
    if known.size > min(_FEW_VALUES, to_come / SURE_TO_HAVE_MET) or len(expression.met) >= _FEW_VALUES:
        return None
    return next((each for each in map(known.value, range(known.size)) if each not in expression.met), None)


def _note_reach(expression: _Expression, value: Any) -> None:
    for sign, far in expression.reach.items():
        expression.reach[sign] = max(far, generators.reach(value, sign))
    if len(expression.met) < _FEW_VALUES:
        expression.met.add(generators.reach(value, 1))
