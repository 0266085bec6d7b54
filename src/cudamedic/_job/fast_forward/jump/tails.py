"""Tells how far a size that varies by chance may yet go, whatever decides it: a mask, a filter, several draws at once.

Each tail is taken to be exponential beyond its most extreme values, which overstates that of a count or of a sum. Where
the size has a hard limit, those values come to be all the same, and the tail ends there.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .rounds import RUNS_AHEAD, Rounds

_TAIL = 32  # values
_FEWEST_SIZES = 3  # a last batch makes two
_MEETINGS_TO_JUDGE = 16
_SHARE_OF_TURNS = 1 / 4  # independent values turn two times in three, and a length that grows in a loop hardly ever
_MOST_SPREADS = 20_000


class Spread:
    """The values that one size has had."""

    def __init__(self) -> None:
        self.meetings: Counter[int] = Counter()
        self._count = self._turns = self._latest = self._direction = 0

    def note(self, size: int) -> None:
        if self._count and size != self._latest:
            direction = 1 if size > self._latest else -1
            self._turns, self._direction = self._turns + (direction == -self._direction), direction
        self._latest, self._count = size, self._count + 1
        self.meetings[size] += 1

    @property
    def varies(self) -> bool:
        """Most of the time, or by one now and then, as a batch does that loses its bad samples."""
        is_irregular = self._count < _MEETINGS_TO_JUDGE or self._turns >= _SHARE_OF_TURNS * self._count
        usual = max(self.meetings, key=self.meetings.__getitem__)
        is_short_at_times = 0 < 2 * self.meetings[usual - 1] < self.meetings[usual]
        return (len(self.meetings) >= _FEWEST_SIZES and is_irregular) or is_short_at_times

    @property
    def ends(self) -> tuple[int, int]:
        return min(self.meetings), max(self.meetings)

    def reach(self, sign: int, to_come: float) -> float:
        """The farthest in that direction that so many more may go, in any of several real runs."""
        if self._count <= 2 * _TAIL:
            return sign * math.inf
        ordered = sorted(self.meetings.items(), reverse=sign > 0)
        *tail, start = itertools.islice((size for size, count in ordered for _ in range(count)), _TAIL + 1)
        excess, spacing = abs(sum(tail) / _TAIL - start), math.gcd(*(size - start for size in self.meetings))
        scale = excess and spacing / math.log(1 + spacing / excess)  # of a geometric distribution with that mean
        return start + sign * scale * math.log(max(RUNS_AHEAD * _TAIL * to_come / self._count, 1))


class Outlook(NamedTuple):
    """At the end of a watched iteration."""

    iterations_left: float
    is_announced: bool  # a counter has foretold it
    has_loader: bool
    room: float  # by what factor the memory that a step needs could grow
    drawn: Collection[tuple[float, float]]  # the ends of each random number, which draws.py sees to


class Size(NamedTuple):
    """One dimension of an array, at one place."""

    place: object
    axis: int
    what: str
    goes_into_model: bool


class Tails:
    def __init__(self) -> None:
        self._spreads: dict[Size, Spread] = {}
        self._calls: Counter[Size] = Counter()  # in this round
        self._open: dict[Size, tuple[Rounds, str]] = {}  # with why each stands in the way of a jump
        self._round = 0

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    def note(self, size: Size, value: int) -> None:
        if size not in self._spreads and len(self._spreads) < _MOST_SPREADS:
            self._spreads[size] = Spread()
        if spread := self._spreads.get(size):
            spread.note(value)
            self._calls[size] += 1

    def begin_round(self) -> None:
        self._calls.clear()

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
        spread = self._spreads[size]
        if not spread.varies or (size.goes_into_model and size.axis and outlook.has_loader):
            return
        lowest, highest = ends = spread.ends
        if ends in outlook.drawn:
            return
        varies = f"{size.what} varies in size, from {lowest:,} to {highest:,} so far"
        if lowest and spread.reach(-1, to_come) <= (smaller := min(lowest - 1, 1)):
            yield f"{varies}, and may yet fall to {smaller}"
        power = 2 if size.axis else 1  # as attention's memory grows with a length
        if size.goes_into_model and (spread.reach(1, to_come) / highest) ** power > outlook.room:
            yield f"{varies}, and may yet outgrow the GPU"
