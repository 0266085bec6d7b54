"""Tells which of the job's iterators may run out, as a validation loader's does that gives a batch now and then.

A jump takes nothing from them. So each must have enough left for the loop, or must have been seen to start again.
"""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from types import GeneratorType
from typing import Any, NamedTuple

from ...probe.loops.endless import is_endless
from ...probe.loops.iterators import Site
from ...probe.loops.loaders import is_loaders_iterator, pass_of
from .rounds import Rounds
from .streams import is_being_read, is_stream, left_in, parts_of
from .traits import MAX_FIELDS

# They end only when what they wrap does.
_WRAPPERS = {"enumerate", "zip", "map", "filter", "starmap", "zip_longest", "batched", "pairwise", "accumulate"}


class _Reading(NamedTuple):
    identity: int
    left: float | None  # None if it does not say
    state: list[Any]


class _Supply:
    """The iterators that one variable has held."""

    def __init__(self, reading: _Reading, now: int) -> None:
        self.reading = reading
        self.rounds = Rounds(now - 1)  # in which it has given items
        self.has_started_again = False
        self.most_taken = 0.0  # in one round
        self.jumped_items = 0.0

    def note(self, reading: _Reading, now: int, *, is_next: bool) -> None:
        earlier, self.reading = self.reading, reading
        taken = (earlier.left or 0) - (reading.left or 0)
        self.has_started_again |= taken < 0 or earlier.identity != reading.identity
        if is_next and earlier != reading:
            self.rounds.last, self.most_taken = now, max(self.most_taken, taken)

    def may_run_out(self, iterations_left: float) -> bool:
        left, needed = self.reading.left, self.most_taken * iterations_left + self.jumped_items
        return not self.has_started_again and (left is None or left < needed)


class Exhaustion:
    """Of all the runs of all loops, since an iterator may outlast one."""

    def __init__(self) -> None:
        self._supplies: dict[Site, dict[int, _Supply]] = defaultdict(dict)  # by the path to each
        self._round = 0

    def dangers(
        self, site: Site, iterators: dict[int, tuple[Any, str]], left: float, *, is_next: bool, is_announced: bool
    ) -> dict[int, str]:
        """By the path to each that is being drawn on. `is_next` says that the iteration before was watched too."""
        self._round, supplies, found = self._round + 1, self._supplies[site], {}
        for path, (iterator, name) in iterators.items():
            reading = _read(iterator)
            supply = supplies.setdefault(path, _Supply(reading, self._round))
            supply.note(reading, self._round, is_next=is_next)
            if supply.rounds.end(self._round, is_announced=is_announced) and supply.may_run_out(left):
                found[path] = f"it takes items from `{name}`, which may run out"
        return found

    def note_jump(self, site: Site, iterations: int) -> None:
        for supply in self._supplies[site].values():
            supply.jumped_items += supply.most_taken * iterations


def may_end(value: Any) -> bool:
    """Whether it is an iterator of Python's or of a loader's that may. A file gives empty lines, and goes on."""
    if is_loaders_iterator(value):
        return not pass_of(value).reading.is_endless
    if is_stream(value) and type(value).__name__ in _WRAPPERS:
        return any(map(may_end, _wrapped_by(value)))
    return (is_stream(value) or left_in(value) is not None) and not (is_being_read(value) or is_endless(value))


def _wrapped_by(wrapper: Any) -> Iterator[Any]:
    return (part for part in parts_of(wrapper, 1) if part is not wrapper)


def _read(iterator: Any) -> _Reading:
    parts = list(parts_of(iterator))
    held = [each for part in parts for each in _state_of(part)]
    given = [pass_of(part).loop.position if is_loaders_iterator(part) else left_in(part) for part in parts]
    return _Reading(id(iterator), _items_left(iterator), [*given, *held])


def _state_of(part: Any) -> list[Any]:
    """What changes as it gives items, if it does not say how many are left."""
    held = gc.get_referents(part) if is_stream(part) else []
    if type(part) is itertools.islice and any(type(each) in (itertools.cycle, itertools.repeat) for each in held):
        return [object()]  # nothing shows, so it is taken to move
    if type(part).__module__ == "itertools":  # as `product`, which keeps its latest item in a tuple
        held = gc.get_referents(*(each for each in held if type(each) is tuple and len(each) <= MAX_FIELDS))
    return list(map(id, held)) if type(part) is GeneratorType or type(part).__module__ == "itertools" else []


def _items_left(iterator: Any) -> float | None:
    if is_loaders_iterator(iterator):
        this = pass_of(iterator)
        return None if this.length is None else this.length - this.loop.position
    if type(iterator) in (enumerate, zip, map):
        counts = [_items_left(part) for part in _wrapped_by(iterator) if may_end(part)]
        return None if None in counts else min((count or 0 for count in counts), default=math.inf)
    return left_in(iterator)
