"""Keeps the collections that the job picks from, and tells which of them stand in the way of a jump.

A collection is data if it is the same in two iterations: what the loop changes, as it does a replay buffer, is its own.
"""

from types import FrameType
from typing import Any

from ...._core import wording
from ...probe import frames
from ...probe.loops.iterators import length_of
from . import traits
from .holdings import BUILTINS, SMALL, may_hold_data
from .picked import Picked
from .weights import ChoiceWeights

RELAYS_ERRORS = True  # see _core/patching.py

_MAX_COLLECTIONS = 20_000


class PickSources:
    def __init__(self, weights: ChoiceWeights) -> None:
        self._weights = weights
        self._collections: dict[Any, Picked] = {}
        self._holders: dict[int, Picked] = {}  # of long lists, by their ids
        self._open: dict[Picked, None] = {}  # those that may stand in the way of a jump
        self.round = 0

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    @property
    def have_been_met(self) -> bool:
        return bool(self._open) and all(each.is_all_met for each in list(self._open))

    def obstacle(self, *, is_announced: bool, fewest_picks: int, rows: int) -> str:
        """It ends the round."""
        now, self.round, found = self.round, self.round + 1, ""
        for each in list(self._open):
            each.note_use(rows)
            may_recur = each.rounds.end(now, is_announced=is_announced)
            if each.is_settled(self._weights.rarest_of(each.size)) or each.picks < fewest_picks or not may_recur:
                del self._open[each]
            else:
                what = "reads other files or records" if each.size is None else f"picks from {each.size:,} items"
                found = f"{each.where} {what}, and had not yet met them all"
        return found

    def picked_from(self, frame: FrameType, source: Any, *, is_whole: bool = False) -> Picked | None:
        """A pick from a row of some data is a pick from those data, and then taking the row is none."""
        holder = None if is_whole else self._holders.get(id(source))
        if (
            holder is None
            or holder.is_closed
            or type(source) is not list
            or holder.row_sizes[id(source)] != len(source)
        ):
            collection = self.at(frame, source)
            return None if collection and collection.is_nested else collection
        holder.nest()
        return None if holder.is_all_met else self._opened(holder)

    def _opened(self, collection: Picked) -> Picked:
        if collection.rounds.last != self.round:
            collection.rounds.last, collection.picks = self.round, 0
        self._open[collection] = None
        return collection

    def at(self, frame: FrameType, source: Any) -> Picked | None:
        """None unless it is data that may hold something new. Files have no source."""
        is_builtin = issubclass(type(source), BUILTINS)
        # A library's object may be a new view each time, as a table's column is.
        key = *frames.instruction_of(frame), id(source) if is_builtin else (type(source), length_of(source))
        collection, now = self._collections.get(key), self.round
        if collection is None:
            if len(self._collections) >= _MAX_COLLECTIONS:
                self._collections = {key: each for key, each in self._collections.items() if each.is_data}
            new = Picked(_mark_of(source) if is_builtin else 0, now)
            # A list that is made anew each time, of the same items, is one collection.
            collection = self._collections.setdefault((*key[:2], "items", new.mark), new) if is_builtin else new
            self._collections[key] = collection
            if collection is new:
                return None
        if collection.is_closed or collection.is_all_met:
            return None
        if is_builtin and (collection.rounds.last != now or (length_of(source) or 0) <= SMALL):
            # A small one is compared at each pick, since another may have taken its address.
            collection.is_closed = _mark_of(source) != collection.mark
        if collection.rounds.last != now and not (collection.is_closed or collection.is_data):
            _take_stock(collection, frame, source)
            self._holders.update(dict.fromkeys(collection.row_sizes, collection))
        return self._opened(collection) if collection.is_data and not collection.is_closed else None


def _take_stock(collection: Picked, frame: FrameType, source: Any) -> None:
    """What a loader reads is the scan's affair."""
    collection.is_closed = frames.is_in_loader(frame)
    collection.is_data, collection.size = True, length_of(source)
    collection.where = wording.at(frames.place_of(frame, frame.f_lineno))
    if traits.is_readable(source) and may_hold_data(source) and not collection.is_closed:
        collection.read(source)


def _mark_of(source: Any) -> int:
    """The same in any order. The items are copied first, since a library's thread may be changing them."""
    return sum(hash(item) if type(item) in (str, int) else id(item) for item in tuple(traits.builtin_items(source)))
