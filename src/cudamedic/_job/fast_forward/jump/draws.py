"""Lets a loop meet, before it jumps, the extremes of the random numbers that it would have drawn.

Such a number may decide a size, an index or a branch. The job's expressions take turns to be handed the lowest and the
highest of the iterations to come, and then get high and low ones at once. For the values, see turns.py.
"""

import os
import threading
from types import FrameType
from typing import Any, NamedTuple

from ...._core import wording
from ...._core.facts.progress import Draw
from ...._core.source import syntax
from ... import private_torch
from ...probe import frames
from ...probe.loops.iterators import Loop, Loops
from . import generators
from .distributions import distribution_of
from .generators import RandomCall
from .thresholds import Thresholds
from .turns import JOINT, RandomExpression, Turn, learns_thresholds, share_rounds

RELAYS_ERRORS = True  # see _core/patching.py

_STEPS_TO_GET_PAST = 2  # what one step keeps may fail the next
_MOST_SECONDS = 40  # of drawing ahead, for one extreme. A loop that needs more cannot jump.


class _Handed(NamedTuple):
    draw: Draw
    loop: Loop
    position: int
    steps: int
    thresholds: Thresholds | None = None  # if they are being learnt


class ExtremeDraws:
    def __init__(self, loops: Loops) -> None:
        self._loops = loops
        self._expressions: dict[object, RandomExpression] = {}
        self._open: dict[RandomExpression, None] = {}  # those that stand in the way of a jump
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
            return f"{wording.at(place) if place else 'it'} draws random numbers, {why}"
        return ""

    def note(self, frame: FrameType, call: RandomCall, result: Any) -> Any:
        """Gives the result that the job is to get."""
        caller = next(frames.outside_torch(frame), frame)  # as of a distribution's `sample`
        loop, size = self._loop, generators.count_numbers(result)
        key = frames.instruction_of(frame), frames.instruction_of(caller)
        if private_torch.is_in_backward() and key in self._expressions:  # a checkpoint must draw the same again
            self._expressions[key].turns.clear()
        if not (size and loop and loop.thread == threading.get_ident() and self._loops.meter.first_pid == os.getpid()):
            return result
        if (expression := self._expressions.get(key)) is None:
            if not call.affordable_draws:
                return result
            expression = self._expressions[key] = RandomExpression(
                caller, self._round, self._progress, is_scalar=size == 1
            )
        else:
            expression.calls += self.is_advancing
        expression.streak.note_call((self._loops.steps(), loop.position), size)
        if expression.streak.is_on and call.affordable_draws and (known := distribution_of(call, result)):
            return generators.in_place_of(result, call.giving(*expression.streak.values(known, size)))
        if not expression.turns or not call.affordable_draws:
            return result
        expression.rounds.last, self._open[expression] = self._round, None
        expression.note(call, result)
        has_pace = expression.calls and self._progress > expression.first_progress
        if not (self.is_wanted and has_pace and loop in self._loops.running):
            return result
        expression.to_come = expression.calls / (self._progress - expression.first_progress)
        is_costly = expression.to_come > _MOST_SECONDS * call.per_second(size)
        expression.is_too_frequent = is_costly and distribution_of(call, result) is None
        while not expression.is_too_frequent and self._is_turn_of(expression):
            turn, value = expression.take_turn(call, result, len(self._open))
            if value is not None:
                thresholds = expression.thresholds if learns_thresholds(turn, call, result) else None
                draw = self._describe(expression, turn, value)
                self._handed = _Handed(draw, loop, loop.position, self._loops.steps(), thresholds)
                self._loops.meter.extreme_draws += 1
                given = generators.in_place_of(result, value)
                return thresholds.watching(given) if thresholds else given
        return result

    def note_conversion(self, number: Any) -> Any:
        """By `item`, `int` or `float`, as a tensor's is before it is compared. Gives what the job is to get."""
        handed = self._handed
        if handed and handed.thresholds and type(number) in (int, float) and number == handed.draw.value:
            return handed.thresholds.watching(number)
        return number

    def _is_turn_of(self, expression: RandomExpression) -> bool:
        if self._handed is None:
            self._begin_joint_round()
        if not expression.turns or expression.turns[0] is JOINT:
            return False
        turn = expression.turns[0]
        if (turn.is_streak or turn.repeat == 1) and not expression.streak.is_at_first_call:
            return False
        return turn.joint_round <= self._joint_round if turn.joint_round else turn.repeat == 2 or self._handed is None

    def _begin_joint_round(self) -> None:
        """If no other turn is left."""
        waiting = [each for each in self._open if each.turns]
        if waiting and all(each.turns[0] is JOINT for each in waiting):
            share_rounds(waiting, self._joint_round + 1)
        rounds = (each.turns[0].joint_round for each in waiting if each.turns and each.turns[0].joint_round)
        self._joint_round = max(min(rounds, default=0), self._joint_round)

    def _describe(self, expression: RandomExpression, turn: Turn, value: Any) -> Draw:
        """Nothing is sure beside another expression's number, nor for ranks, which may count on drawing the same."""
        peers, place, sign = self._loops.meter.peers, syntax.place(*expression.line), turn.sign or 1
        is_sure = turn.is_sure and not self.may_repeat and (peers is None or peers.store is None)
        is_sure &= self._handed is None or self._handed.draw.place == place
        if turn.is_streak:
            return Draw(place, expression.streak.bound, is_sure, sign * expression.streak.length)
        if turn.repeat:
            return Draw(place, generators.reach(generators.first_of(value), 1), is_sure, is_repeated=True)
        return Draw(place, sign * generators.reach(value, sign), is_sure)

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
