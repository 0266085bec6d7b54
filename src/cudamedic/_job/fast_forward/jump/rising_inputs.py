"""Tells whether the model's sizes or indices may be rising with a count that drifts, whatever the source seems to say.

Following names misses some ways from a count to the model. Its effect still shows, as one new extreme after another.
Data that is only varied has those ever more seldom, so the wait is mostly short.
"""

from collections.abc import Mapping

from .inputs import ModelInputs
from .rounds import SURE_TO_HAVE_MET
from .trails import Trail


class RisingInputs:
    """Follows one run of one loop."""

    def __init__(self, inputs: ModelInputs) -> None:
        self._inputs = inputs
        self._records = inputs.records
        self._first: int | None = None  # the iterations that had really run when a count was first seen to drift
        self._latest = 0  # and at the latest new extreme
        self._moves: dict[int, int] = {}  # of each count, by then

    def obstacle(self, counts: Mapping[int, Trail], now: int, rest: float, *, is_foretold: bool) -> str:
        """Why the loop may not jump; or nothing. An extreme that a milestone or a jump has brought is a counter's."""
        is_record, self._records = self._records != self._inputs.records, self._inputs.records
        if not counts:
            return ""
        if self._first is None:
            self._first = now
            self._inputs.watch_indices()
        if is_record and not is_foretold:
            self._latest, self._moves = now, {path: trail.moves for path, trail in counts.items()}
        quiet = now - self._latest
        for path in (each for each in self._moves if each in counts and quiet < rest):
            if quiet < self._latest - self._first or counts[path].moves - self._moves[path] < SURE_TO_HAVE_MET:
                return f"the model's sizes or indices were still rising, as `{counts[path].level.name}` moved on"
        return ""
