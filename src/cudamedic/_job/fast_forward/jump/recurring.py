"""Tests such as `step % 500 == 0`, which recur.

Each must hold twice, and each two once together, since the job last did anything new. What it guards is at its extreme
when it holds for the last time in a phase or in the loop, so it must hold then too.
"""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .counters import Motion

_VISITS = 2
_MOST_TO_COMBINE = 16  # the rarest


class _Beat(NamedTuple):
    """The iterations in which a test holds."""

    cycle: int
    offset: int

    def after(self, now: int) -> int:
        return now + 1 + (self.offset - now - 1) % self.cycle

    def until(self, last: int) -> int:
        return last - (last - self.offset) % self.cycle

    def shared_with(self, other: "_Beat") -> "_Beat | None":
        """By the Chinese remainder theorem."""
        divisor = math.gcd(self.cycle, other.cycle)
        gap, rest = divmod(other.offset - self.offset, divisor)
        turns = other.cycle // divisor
        if rest:
            return None
        return _Beat(
            self.cycle * turns, self.offset + self.cycle * (gap * pow(self.cycle // divisor, -1, turns) % turns)
        )


@dataclass
class _Test:
    cycle: int  # in iterations
    due: int = 0
    visits: int = 0
    last_visit: int = -1

    @property
    def beat(self) -> _Beat:
        return _Beat(self.cycle, self.due % self.cycle)


class RecurringTests:
    def __init__(self) -> None:
        self._tests: dict[Hashable, _Test] = {}
        self._met: set[tuple[_Beat, _Beat]] = set()

    def note(self, key: Hashable, now: int, value: int, motion: Motion, wanted: int) -> None:
        """A remainder has been asked whether it is `wanted`."""
        slope, period = int(motion.slope), motion.period
        divisor = math.gcd(slope, period) if motion.is_even else 1
        if not 0 <= wanted < period or (wanted - value) % divisor:
            return
        cycle = period // divisor if motion.is_even else 1
        test = self._tests.setdefault(key, _Test(cycle))
        if value == wanted and test.last_visit != now:
            test.visits, test.last_visit = test.visits + 1, now
        due = now + (int(wanted - value) // divisor * pow(slope // divisor, -1, cycle) % cycle or cycle)
        test.cycle, test.due = cycle, min(test.due, due) if test.due > now else due

    def end_iteration(self, now: int) -> set[int]:
        """Gives the cycles of those that have held in it."""
        self._met.update(_pairs_in(now, self._beats()))
        return self.cycles_held_in(now)

    def cycles_held_in(self, now: int) -> set[int]:
        return {test.cycle for test in self._tests.values() if test.last_visit == now and test.cycle > 1}

    def forget_visits(self) -> None:
        self._met.clear()
        for test in self._tests.values():
            test.visits = 0

    def due(self, now: int, last: float, cycle_to_run: int) -> Iterator[int]:
        """The iterations that must run. A cycle no longer than `cycle_to_run` runs whole in any case."""
        unvisited = (test for test in self._tests.values() if test.visits < _VISITS and test.cycle > cycle_to_run)
        yield from (test.beat.after(now) for test in unvisited)
        beats, covered = self._beats(), set(self._met)
        for pair in itertools.combinations(beats, 2):
            if pair not in covered and (shared := pair[0].shared_with(pair[1])) and shared.after(now) <= last:
                for other in beats:  # one visit should serve as many as it can
                    shared = wider if (wider := shared.shared_with(other)) and wider.after(now) <= last else shared
                yield (due := shared.after(now))
                covered.update(_pairs_in(due, beats))

    def last_times(self, now: int, phase_ends: Collection[int], end: int | None) -> Iterator[int]:
        """Those iterations that are yet to come. Before the loop's end there are two, since values may collide."""
        for beat in {test.beat for test in self._tests.values() if test.cycle > 1}:
            ends = [*phase_ends, *(() if end is None else (end, end - beat.cycle))]
            yield from (each for each in map(beat.until, ends) if each > now)

    def _beats(self) -> list[_Beat]:
        return sorted({test.beat for test in self._tests.values() if test.cycle > 1}, reverse=True)[:_MOST_TO_COMBINE]


def _pairs_in(iteration: int, beats: list[_Beat]) -> Iterator[tuple[_Beat, _Beat]]:
    """Those that hold together in it."""
    return itertools.combinations([each for each in beats if each.after(iteration - 1) == iteration], 2)
