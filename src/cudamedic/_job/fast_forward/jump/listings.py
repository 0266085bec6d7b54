"""Tells whether a loop that lists a folder has done so often enough, as it does to keep only its latest checkpoints.

The files that a jump leaves out are missing from the list. And names sort otherwise once their number gains a digit.
"""

import itertools
from collections.abc import Iterable

from ...._core.source.syntax import Line
from ...probe import frames
from .milestones import Milestones

_LISTINGS = 12  # more files than most jobs keep


class Listings:
    """Follows one run of one loop."""

    def __init__(self) -> None:
        self._count = 0

    def obstacle(self, line: Line, counters: Iterable[tuple[int, float]], milestones: Milestones) -> str:
        """Of an iteration that has listed one at that line. Each counter comes with its slope."""
        self._count += 1
        for value, slope in counters:
            powers = (10**digits for digits in itertools.count(1))
            milestones.add(next(power for power in powers if power > value) - value, slope)
        return f"{frames.shown(line)} lists a folder that may yet fill" if self._count < _LISTINGS else ""
