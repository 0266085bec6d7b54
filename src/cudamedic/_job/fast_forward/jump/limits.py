"""Remembers the user's tests of numbers that no jump moves, for as long as their answers are yet to change.

`if episodes == 500` is one. A jump would leave the count behind, so the job itself must bring it to its limit. Such a
test may be made seldom, so it is remembered across the pauses in the tracking.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from ...._core.source.syntax import Line
from .counters import Motion
from .rounds import Rounds


@dataclass
class _Limit:
    line: Line
    heard: Rounds
    is_announced: bool = False  # a counter says when the test is made, so its silence means nothing
    distance: float | None = None  # that the number must go for a test of its remainder to hold
    start: float | None = None

    def is_given_up(self, now: int) -> bool:
        """The job may have passed it during a pause, and test it no more."""
        return not self.is_announced and self.distance is None and self.heard.is_overdue(now)


class Limits:
    """Of one run of one loop. Each goes by its test, and by the path to a number that the test reads."""

    def __init__(self) -> None:
        self._ahead: dict[tuple[Hashable, int], _Limit] = {}
        self._passed: set[tuple[Hashable, int]] = set()  # tests of remainders that have held
        self._round = 0

    def hear(self, test: Hashable, line: Line, motion: Motion, *, is_ahead: bool) -> None:
        for key in ((test, path) for path in motion.sources):
            if not is_ahead:
                self._ahead.pop(key, None)
            else:
                self._ahead.setdefault(key, _Limit(line, Rounds(self._round))).heard.last = self._round

    def hear_remainder(self, test: Hashable, line: Line, motion: Motion, distance: float) -> None:
        """It need hold only once, and may do so unheard."""
        for key in {(test, path) for path in motion.sources} - self._passed:
            self._ahead.setdefault(key, _Limit(line, Rounds(self._round), distance=distance))

    def end_round(self, value_at: Callable[[int], float | None], *, is_announced: bool) -> dict[int, Line]:
        """The paths to the numbers that have a limit ahead, each with a line that tests it."""
        now, self._round = self._round, self._round + 1
        for key, limit in list(self._ahead.items()):
            limit.is_announced |= is_announced and limit.heard.first == now
            limit.heard.end(now, is_announced=False)
            if limit.distance is not None and (value := value_at(key[1])) is not None:
                limit.start = value if limit.start is None else limit.start
                if abs(value - limit.start) >= limit.distance:
                    self._passed.add(key)
            if key in self._passed or limit.is_given_up(now):
                del self._ahead[key]
        return {path: limit.line for (_, path), limit in self._ahead.items()}
