"""Chooses the numbers that one expression of the job's is handed, turn by turn.

They are worked out if the distribution is known, and else drawn from a copy of the job's generator. First come values
that the real run is sure to reach, so that an error is the job's. After a rarer one, an error is only possible. Of a
few equally likely integers, it is handed each; of other uniform or normal numbers, one from between each two with
which it compares them. Of many integers, it is handed one twice, since keys that collide are a fault of their own.
"""

import math
from types import FrameType
from typing import Any, NamedTuple

from ...probe import frames
from . import generators
from .distributions import Uniform, distribution_of, is_alike_throughout
from .generators import RandomCall
from .rounds import RUNS_AHEAD, SURE_TO_HAVE_MET, Rounds
from .streaks import Streak
from .thresholds import Thresholds

RELAYS_ERRORS = True  # see _core/patching.py

_AFFORDABLE_EXPRESSIONS = 4  # more must share as many draws
_FEW_VALUES = 64
_LONGEST_STREAK = 128  # numbers


class Turn(NamedTuple):
    sign: int
    is_sure: bool
    is_streak: bool = False
    repeat: int = 0  # 1 and 2 in the two calls that give the same integer
    joint_round: int = 0  # in which other expressions get theirs too
    chance: float = 0.0  # of one draw's going as far, in such a round
    offset: float = 0.0  # the share by which that is raised, where two numbers would hardly ever be equal

    @property
    def meetings(self) -> float:
        """That one real run has with its like."""
        return SURE_TO_HAVE_MET if self.is_sure else 1 / RUNS_AHEAD


JOINT = Turn(0, is_sure=False)  # it waits for the other expressions, and then gives way to its rounds
_BETWEEN = Turn(0, is_sure=True)  # it lasts while there are values left
_SURE_TURNS = Turn(-1, True), Turn(1, True), _BETWEEN, Turn(-1, True, is_streak=True), Turn(1, True, is_streak=True)
_RARE_TURNS = [turn._replace(is_sure=False) for turn in _SURE_TURNS if turn.sign]
_TURNS = *_SURE_TURNS, Turn(0, True, repeat=1), Turn(0, True, repeat=2), *_RARE_TURNS


class RandomExpression:
    """One that draws."""

    def __init__(self, frame: FrameType, now: int, progress: float, *, is_scalar: bool) -> None:
        self.line = frames.line_of(frame)
        self.rounds = Rounds(now)
        self.turns = [] if frames.is_in_loader(frame) else [*_TURNS, *([JOINT] if is_scalar else [])]
        self.is_scalar = is_scalar
        self.first_progress = progress
        self.calls = 0  # since the first, in iterations that count as progress
        self.to_come = 0.0  # calls
        self.is_too_frequent = False
        self.reach = {-1: -math.inf, 1: -math.inf}  # of what the job has had
        self.thresholds = Thresholds()
        self.streak = Streak()
        self._parameters: set[str] = set()  # the first two, if they are tensors
        self._met: set[float] = set()  # the first few numbers that the job has had
        self._found: dict[tuple[int, str], list[Any]] = {}

    def note(self, call: RandomCall, result: Any) -> None:
        if len(self._parameters) < 2 and call.parameters:
            self._parameters.add(call.arguments)
        if not getattr(result, "is_cuda", False):
            self._note_reach(result)

    def take_turn(self, call: RandomCall, result: Any, expressions: int) -> tuple[Turn, Any]:
        """With its value, or None if the job has had as much. No turn is sure if the distribution moves."""
        turn = self.turns[0]
        if turn is _BETWEEN:
            value, is_sure = self._between(call, result)
        elif turn.is_streak:
            value, is_sure = self._begin_streak(turn, call, result), turn.is_sure
        elif turn.repeat:
            value, is_sure = self._repeated(call, result)
        elif turn.joint_round:
            value, is_sure = _jointly(turn, call, result), turn.is_sure
        else:
            value, is_sure = self._extreme(turn, call, result, expressions), turn.is_sure
        if value is None or turn is not _BETWEEN:
            del self.turns[0]
        if value is not None:
            self._note_reach(value)
        return turn._replace(is_sure=is_sure and len(self._parameters) < 2), value

    def _extreme(self, turn: Turn, call: RandomCall, result: Any, expressions: int) -> Any:
        if turn.meetings > self.to_come:
            return None
        known, size = distribution_of(call, result), generators.count_numbers(result)
        if known:
            value = call.giving(known.reached(turn.sign, turn.meetings / (self.to_come * size)))
        else:
            affordable = call.per_second(size) * min(_AFFORDABLE_EXPRESSIONS / expressions, 1)
            value = self._drawn_ahead(turn.sign, call, affordable)[-1 if turn.is_sure else 0]
            if getattr(value, "shape", ()) != getattr(result, "shape", ()):  # an argument's id has passed to another
                return None
        is_farther = generators.reach(value, turn.sign) > self.reach[turn.sign]
        return value if is_farther or learns_thresholds(turn, call, result) else None

    def _drawn_ahead(self, sign: int, call: RandomCall, affordable: float) -> list[Any]:
        """The farthest, down to one that the real run is sure to reach. They are never of fewer draws than it makes."""
        if (key := (sign, call.arguments)) not in self._found:
            count = math.ceil(min(RUNS_AHEAD * self.to_come, max(affordable, self.to_come)))
            self._found[key] = call.farthest(sign, count, math.ceil(SURE_TO_HAVE_MET * count / self.to_come))
        return self._found[key]

    def _between(self, call: RandomCall, result: Any) -> tuple[Any, bool]:
        """A value that the job has yet to get, or None; and whether a real run is sure to get its like."""
        known = distribution_of(call, result)
        if known and generators.count_numbers(result) == 1:
            if isinstance(known, Uniform) and (value := self._unmet(known)) is not None:
                return call.giving(value), True
            if found := self.thresholds.next_unmet(known, self._met, 1 / (RUNS_AHEAD * self.to_come)):
                return call.giving(found.value), found.chance * self.to_come >= SURE_TO_HAVE_MET
        return None, False

    def _unmet(self, known: Uniform) -> float | None:
        """One of a few values that a real run is sure to get. Bounds that move would never run out of them."""
        if known.size > min(_FEW_VALUES, self.to_come / SURE_TO_HAVE_MET) or len(self._met) >= _FEW_VALUES:
            return None
        return next((each for each in map(known.value, range(known.size)) if each not in self._met), None)

    def _repeated(self, call: RandomCall, result: Any) -> tuple[Any, bool]:
        """If any two of a real run may be equal; and whether two in a row are sure to be. An array has it twice."""
        known, size = distribution_of(call, result), generators.count_numbers(result)
        if not (isinstance(known, Uniform) and known.is_whole and known.size > _FEW_VALUES):
            return None, False
        if RUNS_AHEAD * (self.to_come * size) ** 2 / 2 < known.size:
            return None, False
        middle = known.value(known.size // 2)
        return call.giving(*[middle] * min(size, 2)), self.to_come / known.size >= SURE_TO_HAVE_MET

    def _begin_streak(self, turn: Turn, call: RandomCall, result: Any) -> Any:
        """The first of its results."""
        streak, size = self.streak, generators.count_numbers(result)
        if not size <= streak.length <= _LONGEST_STREAK or (known := distribution_of(call, result)) is None:
            return None
        steps = self.to_come * size / streak.length
        if streak.length == 1 or turn.meetings >= steps or not is_alike_throughout(call):
            return None
        streak.begin(known, turn.sign, turn.meetings / steps)
        return call.giving(*streak.values(known, size))

    def _note_reach(self, value: Any) -> None:
        for sign, far in self.reach.items():
            self.reach[sign] = max(far, generators.reach(value, sign))
        if len(self._met) < _FEW_VALUES:
            self._met.add(generators.reach(value, 1))


def learns_thresholds(turn: Turn, call: RandomCall, result: Any) -> bool:
    """Of a few values it is handed each anyway."""
    is_first = turn.sign and turn.is_sure and not turn.is_streak
    known = distribution_of(call, result) if is_first and generators.count_numbers(result) == 1 else None
    return known is not None and not (isinstance(known, Uniform) and known.size <= _FEW_VALUES)


def share_rounds(expressions: list[RandomExpression], first_round: int) -> None:
    """Gives them their joint turns. Two of the numbers are together as rare as one extreme."""
    chance = (RUNS_AHEAD * max(1, *(each.to_come for each in expressions))) ** -0.5
    for position, each in enumerate(expressions):
        signs = enumerate(signs_of(position, len(expressions)), first_round)
        turn = Turn(0, is_sure=False, chance=chance, offset=position / len(expressions))
        each.turns = [turn._replace(sign=sign, joint_round=number) for number, sign in signs]


def signs_of(position: int, count: int) -> list[int]:
    """For one of so many, in each round. Each two meet in all four ways, since their positions differ in some bit."""
    bits = [1 if position >> bit & 1 else -1 for bit in range((count - 1).bit_length())]
    return [1, -1, *bits, *(-sign for sign in bits)] if bits else []


def _jointly(turn: Turn, call: RandomCall, result: Any) -> Any:
    """Integers of one range come out equal, if they would in some real run."""
    if (known := distribution_of(call, result)) is None:
        return call.farthest(turn.sign, math.ceil(min(1 / turn.chance, call.per_second(1))), 1)[0]
    may_be_equal = isinstance(known, Uniform) and known.size * turn.chance**2 <= 1
    return call.giving(known.reached(turn.sign, turn.chance * (1 if may_be_equal else 1 + turn.offset)))
