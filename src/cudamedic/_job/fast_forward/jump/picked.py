"""Keeps count of what one expression of the job has taken from one collection."""

from collections.abc import Hashable, Iterable
from typing import Any

from . import traits
from .rounds import SURE_TO_HAVE_MET, Rounds

_MOST_DROPPED = 16  # for each that is kept. More picks are of the parts of a row, such as its words.


class Picked:
    def __init__(self, mark: int, now: int) -> None:
        self.mark = mark  # of its contents
        self.rounds = Rounds(now)
        self.picks = 0  # in the last of them
        self.is_data = self.is_closed = False
        self.where = ""
        self.size: int | None = None
        self.row_sizes: dict[int, int] = {}  # of the long lists in it, by their ids
        self.is_nested = False  # the job picks from those in turn, as from the samples of one class
        self._standouts: list[set[int]] = []  # of an array of numbers: see standouts.py
        self._traits: set[traits.Trait] = set()
        self._unmet: set[traits.Trait] | None = None  # None if its items cannot be read
        self._passes = 1  # in each of which every trait is met
        self._dropped = 0.0  # the most of any round, since the last of a pass is not counted whole
        self._start_counting()

    def _start_counting(self) -> None:
        self._before: dict[int, int | None] = {}  # each key that was met, with the one before it
        self._previous: int | None = None
        self._is_in_order = True
        self._repeats = self._draws = 0

    @property
    def is_read(self) -> bool:
        return self._unmet is not None

    @property
    def is_all_met(self) -> bool:
        return self._unmet == set()

    def read(self, collection: Any) -> None:
        """One that is readable."""
        self._traits = traits.of_items(collection)
        self._unmet = set(self._traits)
        self.row_sizes = {id(row): len(row) for row in traits.rows_of(collection)}

    def read_standouts(self, standouts: list[set[int]]) -> None:
        self._standouts = standouts
        self.read(list(range(len(standouts))))

    def nest(self) -> None:
        """From now on its items are those of its rows."""
        if not self.is_nested:
            self.is_nested, self.size = True, sum(self.row_sizes.values())
            self._unmet = traits.within_rows(self._traits)
            self._start_counting()

    def note_use(self, rows: int) -> None:
        """Of a round that gave its models so many. If it picked more, all are met again, in case they were dropped."""
        self._dropped = max(self._dropped, min(self.picks / rows - 1, _MOST_DROPPED) if rows else 0)
        if self.is_all_met and self._passes < SURE_TO_HAVE_MET * self._dropped:
            self._passes += 1
            self._unmet = traits.within_rows(self._traits) if self.is_nested else set(self._traits)
            self._start_counting()

    def note_keys(self, keys: Iterable[Hashable]) -> bool:
        """Whether their items may hold something that was not met."""
        return bool(sum(map(self._note_key, keys)) and self._unmet)

    def note_draws(self, count: int, items: Any) -> None:
        """From the whole collection, with keys that are not known."""
        self._draws += count
        self.picks += count
        self.meet(items)

    def _note_key(self, key: Hashable) -> bool:
        """Whether it is new."""
        code, previous = hash(key), self._previous
        self._previous, is_new = code, code not in self._before
        self._is_in_order &= self._before.setdefault(code, previous) in (previous, None)
        self._repeats = 0 if is_new else self._repeats + 1
        self.picks += 1
        return is_new

    def meet(self, items: Any) -> None:
        if self._unmet:
            self._unmet -= traits.of_items(items)

    def meet_rows(self, positions: Iterable[int]) -> None:
        self.meet([way for way, rows in enumerate(self._standouts) if not rows.isdisjoint(positions)])

    def is_settled(self, rarest: float) -> bool:
        """Whether all was met, or all that the job ever picks: it goes round in order, or has long found no more.

        If there are weights, the least likely item comes once in `rarest` picks.
        """
        if self.is_closed or not self.is_data or self.is_all_met:
            return True
        if self._draws:
            return self._draws >= SURE_TO_HAVE_MET * max(self.size or 0, rarest)
        if self._unmet is None and len(self._before) == self.size:
            return True
        is_in_order = self._is_in_order and not rarest
        return self._repeats >= max(len(self._before), rarest) * (1 if is_in_order else SURE_TO_HAVE_MET)
