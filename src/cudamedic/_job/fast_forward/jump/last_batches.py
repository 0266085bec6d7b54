"""Tells whether the short batch that ends a pass keeps changing its size, as it does if the data grow or shrink.

It is a remainder, so it has no tail: it may be 1 in any later pass.
"""

from .rounds import SURE_TO_HAVE_MET

_FULL_BATCHES = 3  # in a row, after which a smaller one is a last batch


class LastBatches:
    """Of one input of a model."""

    def __init__(self) -> None:
        self._sizes: set[int] = set()
        self._latest = self._in_a_row = 0
        self._repeats = 0  # since the latest new size

    def note(self, rows: int) -> bool:
        """Whether it is one."""
        is_last = rows < self._latest and self._in_a_row >= _FULL_BATCHES
        self._latest, self._in_a_row = rows, self._in_a_row + 1 if rows == self._latest else 1
        if is_last:
            self._repeats = self._repeats + 1 if rows in self._sizes else 0
            self._sizes.add(rows)
        return is_last

    @property
    def may_come_to_one(self) -> bool:
        count = len(self._sizes)
        return count > 1 and 1 not in self._sizes and self._repeats < min(count, SURE_TO_HAVE_MET)
