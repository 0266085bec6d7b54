"""Tells whether a library that feeds the model may be drifting, in state that is its own affair.

What the library keeps can hardly be judged. So the model's inputs must be at rest, and so must the library's counts.
"""

import functools
from collections.abc import Collection

from ...._core.source import accumulators
from ...._core.source.syntax import Line
from ...probe import frames
from ...probe.loops.iterators import Loop
from .foreign import Visibility
from .inputs import ModelInputs
from .library_counts import LibraryCounts
from .variables import Variables

_FEWEST_STEPS = 64


class HiddenState:
    """Follows one run of one loop."""

    def __init__(self, loop: Loop, inputs: ModelInputs) -> None:
        self._loop = loop
        self._inputs = inputs
        self._counts = LibraryCounts()
        self._records = -1
        self._since = 0, 0  # the iterations and the steps that had really run, at the latest new extreme

    def obstacle(
        self,
        snapshot: Variables,
        files: frozenset[str],
        even: Collection[int],
        ran: tuple[int, int],
        rest: float,
        *,
        has_loader: bool,
    ) -> str:
        """Why the loop may not jump; or nothing. `even` has the numbers that a jump moves."""
        use_of = functools.partial(accumulators.first_use_in_loop, files, self._loop.site[:2])

        def fed_line(visibility: Visibility) -> Line | None:
            names = frozenset(name for name, each in snapshot.foreign.items() if each >= visibility)
            return use_of(names) if names else None

        if (line := fed_line(Visibility.STATE_AND_DRAWS)) is None:
            return ""
        if blind_line := fed_line(Visibility.NOTHING):
            return f"{frames.shown(blind_line)} is fed by a compiled object, whose data and state cannot be read"
        self._inputs.watch_indices()
        if self._records != self._inputs.records:
            self._records, self._since = self._inputs.records, ran
        for owner, count in self._counts.uneven(snapshot, even):
            if counted_line := use_of(frozenset([owner])):
                fed = frames.shown(counted_line)
                return f"{fed} is fed by `{owner}`, which goes by its `{count}`, and that moves unevenly"
        iterations, steps = (now - then for now, then in zip(ran, self._since, strict=True))
        if iterations < rest or max(iterations, steps) < _FEWEST_STEPS:
            return f"{frames.shown(line)} is fed by a library, and the model's sizes and indices were not yet at rest"
        if self._inputs.has_unbounded_sizes and not has_loader and (line := fed_line(Visibility.NO_DRAWS)):
            return f"{frames.shown(line)} is fed by a library, which gives sizes with no known bound"
        return ""
