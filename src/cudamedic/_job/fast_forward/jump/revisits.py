"""Brings a loop back to where a counter's test has moved something that matters, until that has come to rest.

It need not move each time that the test holds: chance, data or another count may have a say.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from .rounds import SURE_TO_HAVE_MET


class _Move(NamedTuple):
    position: int
    occasion: int  # the number of the announced iteration
    cycle: int  # of the test, in the loop's own iterations; 0 for a milestone, which a longer stride may hide
    stride: int
    longest_wait: int  # in occasions


class Revisits:
    """Of one run of one loop."""

    def __init__(self) -> None:
        self._moves: dict[int, _Move] = {}  # the latest, by the path to what has moved
        self._occasions = 0

    def note(self, moved: Collection[int], position: int, stride: int, cycles: Collection[int]) -> None:
        """An announced iteration has ended. `cycles` are those of the tests that have held in it, in strides."""
        self._occasions, cycle = self._occasions + 1, max(cycles, default=0) * stride
        for path in moved:
            last = self._moves.get(path) or _Move(0, 0, 0, stride, 1)
            wait = min(self._occasions - last.occasion, (position - last.position) // max(cycle, 1))
            self._moves[path] = _Move(position, self._occasions, cycle, stride, max(wait, last.longest_wait))

    def iterations_to_spare(self, position: int, stride: int, even: Collection[int]) -> float:
        """In strides. `even` has the numbers that a jump moves."""
        spare = math.inf
        for move in (each for path, each in self._moves.items() if path not in even):
            cycle = move.cycle or stride * (stride != move.stride)
            if position < move.position + SURE_TO_HAVE_MET * move.longest_wait * cycle:
                spare = min(spare, (move.position - position - 1) % cycle // stride)
        return spare
