"""Tells how far a size that varies by chance may yet go, whatever decides it: a mask, a filter, several draws at once.

Each tail is taken to be exponential beyond its most extreme values, which overstates that of a count or of a sum. Where
the size has a hard limit, those values come to be all the same, and the tail ends there.
"""

import bisect
import enum
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from .last_batches import LastBatches
from .rounds import RUNS_AHEAD, Rounds

_TAIL = 32  # values
_FEWEST_SIZES = 3  # a last batch makes two
_FEWEST_CONTENTS = 3  # training and validation make two
_MEETINGS_TO_JUDGE = 16
_SHARE_OF_TURNS = 1 / 4  # independent values turn two times in three, and a length that grows in a loop hardly ever
_MOST_SPREADS = 20_000


class Spread:
    """The values that one size has had."""

    def __init__(self, first: int) -> None:
        self._meetings = Counter([first])
        self._sizes = [first]  # in order
        self._latest, self._count = first, 1
        self.turns = self._direction = self._spacing = 0
        self.contents: set[int] = set()  # the first few

    def note(self, size: int) -> None:
        if change := size - self._latest:
            direction = 1 if change > 0 else -1
            self.turns, self._direction = self.turns + (direction == -self._direction), direction
            self._spacing = math.gcd(self._spacing, change)
        if size not in self._meetings:
            bisect.insort(self._sizes, size)
        self._latest, self._count = size, self._count + 1
        self._meetings[size] += 1

    @property
    def varies(self) -> bool:
        """Most of the time, or by one now and then, as a batch does that loses its bad samples."""
        is_irregular = self._count < _MEETINGS_TO_JUDGE or self.turns >= _SHARE_OF_TURNS * self._count
        if len(self._sizes) >= _FEWEST_SIZES and is_irregular:
            return True
        usual, meetings = self._meetings.most_common(1)[0]
        return 0 < 2 * self._meetings[usual - 1] < meetings

    @property
    def is_young(self) -> bool:
        """Whether it has too few values for two tails."""
        return self._count <= 2 * _TAIL

    @property
    def ends(self) -> tuple[int, int]:
        return self._sizes[0], self._sizes[-1]

    def smallest_to_come(self, to_come: float) -> int | None:
        """One of the two smallest that it could be, as a rule 1 or 0, if that is within reach and has not been met."""
        least = self._sizes[0] % self._spacing
        for size in (least + self._spacing, least):
            larger = self._sizes[bisect.bisect(self._sizes, size) :]
            if size not in self._meetings and self._reach(larger, -1, to_come) <= size:
                return size
        return None

    def largest_to_come(self, to_come: float) -> float:
        return self._reach(reversed(self._sizes), 1, to_come)

    def _reach(self, inwards: Iterable[int], sign: int, to_come: float) -> float:
        """The farthest in that direction that so many more may go, in any of several real runs."""
        tail = list(itertools.islice((size for size in inwards for _ in range(self._meetings[size])), _TAIL + 1))
        if len(tail) <= _TAIL or self.is_young:
            return sign * math.inf
        start = tail.pop()
        excess = abs(sum(tail) / _TAIL - start)
        scale = excess and self._spacing / math.log(1 + self._spacing / excess)  # of a geometric one with that mean
        return start + sign * scale * math.log(max(RUNS_AHEAD * _TAIL * to_come / self._count, 1))


class Outlook(NamedTuple):
    """At the end of a watched iteration."""

    iterations_left: float
    is_announced: bool  # a counter has foretold it
    has_loader: bool
    room: float  # by what factor the memory that a step needs could grow
    drawn: Collection[tuple[float, float]]  # the ends of each random number, which draws.py sees to


class Kind(enum.Enum):
    INPUT = enum.auto()  # of a model
    PART = enum.auto()
    TRIES = enum.auto()  # of a loop that is left early


class Size(NamedTuple):
    """One dimension of an array, or one loop's iterations, at one place."""

    place: object
    axis: int
    what: str
    kind: Kind
    most: int = 0  # tries, if the loop has a length
    whole: tuple[int, ...] = ()  # the shape of what it is a part of

    @property
    def pooled(self) -> "Size":
        """Whatever that shape is. Its tail stands for that of a shape which seldom comes."""
        return self._replace(whole=())


class Tails:
    def __init__(self) -> None:
        self._spreads: dict[Size, Spread] = {}
        self._calls: Counter[Size] = Counter()  # in this round
        self._last_batches: dict[Size, LastBatches] = defaultdict(LastBatches)
        self._cut_short: set[Size] = set()  # by a last batch, in this round
        self._open: dict[Size, tuple[Rounds, str]] = {}  # with why each stands in the way of a jump
        self._round = 0

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    def note(self, size: Size, value: int, contents: Callable[[], int | None] | None = None) -> None:
        """`contents` gives a hash of the values that have decided it, if nothing else has."""
        if size.kind is Kind.INPUT and not size.axis and self._last_batches[size].note(value):
            self._cut_short.add(size)
        if size in self._spreads:
            self._calls[size] += 1
        if size.whole:
            self._add(size.pooled, value)
        spread = self._add(size, value)
        if spread and contents and len(spread.contents) < _FEWEST_CONTENTS and (found := contents()) is not None:
            spread.contents.add(found)

    def _add(self, size: Size, value: int) -> Spread | None:
        if spread := self._spreads.get(size):
            spread.note(value)
        elif size.kind is Kind.INPUT or len(self._spreads) < _MOST_SPREADS:
            spread = self._spreads[size] = Spread(value)
        return spread

    def begin_round(self) -> None:
        self._calls.clear()
        self._cut_short.clear()

    def obstacle(self, outlook: Outlook) -> str:
        """Why the iteration that has just ended may not stand for later ones; or nothing."""
        now, self._round = self._round, self._round + 1
        for size, calls in self._calls.items():
            rounds, _ = self._open.pop(size, (Rounds(now), ""))
            if why := next(self._doubts(size, calls * outlook.iterations_left, outlook), ""):
                rounds.last, self._open[size] = now, (rounds, why)
        self._open = {k: v for k, v in self._open.items() if v[0].end(now, is_announced=outlook.is_announced)}
        self.begin_round()
        return next((why for _, why in self._open.values()), "")

    def _doubts(self, size: Size, to_come: float, outlook: Outlook) -> Iterator[str]:
        """Code fails on a size of 1 or 0, and a card on a large one. The scan has read the sizes of samples."""
        spread, is_input = self._spreads[size], size.kind is Kind.INPUT
        lowest, highest = ends = spread.ends
        if size in self._cut_short and self._last_batches[size].may_come_to_one:
            yield f"the last batch of {size.what} changes its size from pass to pass, and may yet be 1"
        if size.kind is Kind.TRIES:
            if spread.turns and highest <= (size.most or highest) < spread.largest_to_come(to_come):
                ending = f"run out of its {size.most:,}" if size.most else "outrun what it indexes"
                yield f"{size.what} has taken up to {highest:,} iterations, and may yet {ending}"
        elif lowest == highest and len(spread.contents) == _FEWEST_CONTENTS:
            yield f"{size.what} has kept its size of {lowest:,} so far, but changing values decide that"
        elif spread.varies and ends not in outlook.drawn and not (is_input and size.axis and outlook.has_loader):
            varies = f"{size.what} varies in size, from {lowest:,} to {highest:,} so far"
            tail = self._spreads[size.pooled] if spread.is_young else spread
            if (smallest := tail.smallest_to_come(to_come)) is not None:
                yield varies if tail.is_young else f"{varies}, and may yet be {smallest}"
            power = 2 if size.axis else 1  # as attention's memory grows with a length
            if is_input and (spread.largest_to_come(to_come) / highest) ** power > outlook.room:
                yield varies if spread.is_young else f"{varies}, and may yet outgrow the GPU"
