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
        # In calls of models: when a count was first seen to drift, the latest new extreme, and the latest unforetold.
        self._first: int | None = None
        self._seen = self._latest = inputs.calls_at_record
        self._iterations = 0  # that had really run by that one
        self._moves: dict[int, int] = {}  # of each count, likewise

    def obstacle(self, counts: Mapping[int, Trail], iterations: int, rest: float, *, is_foretold: bool) -> str:
        """Why the loop may not jump; or nothing. An extreme that a milestone or a jump has brought is a counter's."""
        inputs = self._inputs
        is_record, self._seen = self._seen != inputs.calls_at_record, inputs.calls_at_record
        if not counts:
            return ""
        if self._first is None:
            self._first = inputs.calls
            inputs.watch_indices()
        if is_record and not is_foretold:
            self._latest, self._iterations = self._seen, iterations
            self._moves = {path: trail.moves for path, trail in counts.items()}
        is_recent = inputs.calls - self._latest < self._latest - self._first
        for path in (each for each in self._moves if each in counts and iterations - self._iterations < rest):
            if is_recent or counts[path].moves - self._moves[path] < SURE_TO_HAVE_MET:
                return f"the model's sizes or indices were still rising, as `{counts[path].level.name}` moved on"
        return ""
