"""Tells whether the generators, cycles and open files that feed a loop have given all that their data hold.

What they take passes through no hook if they run over a collection or a file, or are a library's and began long ago.
So one that goes in order must have come round to its start again, and one that picks must have had the time to.
"""

import contextlib
import gc
import inspect
import io
import itertools
import operator
import os
import random
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType, GeneratorType
from typing import Any, NamedTuple

from ...._core.tracebacks import is_ours
from ...probe import frames
from ...probe.loops.endless import is_endless_generator
from ...probe.loops.iterators import length_of
from ..replay.executed_code import is_standard
from . import traits
from .holdings import SMALL, held_by
from .rounds import SURE_TO_HAVE_MET, Rounds

_OF_ITERTOOLS = {each for each in vars(itertools).values() if isinstance(each, type) and hasattr(each, "__next__")}
_STREAMS = {GeneratorType, enumerate, zip, map, filter, *_OF_ITERTOOLS} - {itertools.count, itertools.repeat}
_PYTHONS_OWN = "builtins", "itertools"
_MAX_DEPTH = 8
_TRIES = 3


class _Pass(NamedTuple):
    """Of one iterator that has an end."""

    iterator: "weakref.ref[Any] | None"  # those of Python's own collections have no such references
    position: int  # it only rises, and for those it ends at 0

    def is_later_than(self, first: "_Pass") -> bool:
        is_another = first.iterator is not None and (self.iterator is None or self.iterator() is not first.iterator())
        return is_another or self.position < first.position


class _Stream:
    def __init__(self, now: int) -> None:
        self._rounds = Rounds(now)  # in which it has moved
        self._state: Any = None
        self._place: int | None = None  # the `yield` at which it was first seen
        self._first_passes: dict[int, _Pass] = {}  # those of them that have not ended, by their order in it

    def is_in_first_pass(self, parts: list[Any], now: int, *, is_announced: bool, has_loader: bool) -> bool:
        """And is being drawn on. What reads through a loader is the scan's affair."""
        state = [(_position_in(each), *map(id, gc.get_referents(each))) for each in parts]
        place = next((each.gi_frame.f_lasti for each in parts if type(each) is GeneratorType and each.gi_frame), None)
        passes = dict(enumerate(filter(None, (_pass_of(each, has_loader=has_loader) for each in parts))))
        if not self._first_passes and (self._state is None or type(parts[0]) is itertools.cycle):
            self._place = place
            self._first_passes = {at: each for at, each in passes.items() if each.iterator or each.position}
        elif place == self._place:
            going = (
                at for at, first in self._first_passes.items() if at in passes and not passes[at].is_later_than(first)
            )
            self._first_passes = {at: passes[at] for at in going}
        earlier, self._state = self._state, state
        if earlier is None:  # it may be one that each iteration makes, and drops
            return False
        self._rounds.last = now if state != earlier else self._rounds.last
        return self._rounds.end(now, is_announced=is_announced) and bool(self._first_passes)


class Streams:
    def __init__(self) -> None:
        self._streams: dict[int, _Stream] = {}
        self._needed_picks: dict[tuple[int, int], int] = {}  # by a collection's id and length
        self._round = 0

    def obstacle(self, streams: Iterable[Any], steps: int, *, is_announced: bool, has_loader: bool) -> str:
        """Why the loop may not jump; or nothing. `steps` have really run, and each is taken to have picked once."""
        self._round, found = self._round + 1, ""
        for stream in filter(_has_begun, streams):
            parts, known = list(parts_of(stream)), self._known(stream)
            if known.is_in_first_pass(parts, self._round, is_announced=is_announced, has_loader=has_loader):
                found = "an iterator goes through its data, and had not yet come to their end"
            for items in () if has_loader else _picked_unseen(parts):
                if steps < self._picks_to_meet(items):
                    found = f"a library's generator picks from {len(items):,} items, and may not have met them all"
        return found

    def _known(self, stream: Any) -> _Stream:
        """Python's wrappers of iterators have no weak references, and so pass for their successors."""
        if id(stream) not in self._streams:
            self._streams[id(stream)] = _Stream(self._round)
            if type(stream).__weakrefoffset__:
                weakref.finalize(stream, self._streams.pop, id(stream), None).atexit = False
        return self._streams[id(stream)]

    def _picks_to_meet(self, items: Any) -> int:
        key = id(items), length_of(items) or 0
        if key not in self._needed_picks:
            enough = _enough_of(items) if type(items) in (list, tuple) else key[1]
            self._needed_picks[key] = SURE_TO_HAVE_MET * enough
        return self._needed_picks[key]


def is_stream(value: Any) -> bool:
    return type(value) in _STREAMS or is_being_read(value)


def _has_begun(stream: Any) -> bool:
    return type(stream) is not GeneratorType or inspect.getgeneratorstate(stream) == inspect.GEN_SUSPENDED


def is_being_read(value: Any) -> bool:
    """Whether it is a file of Python's own that is open for that alone."""
    if not (is_standard(type(value).__module__) and issubclass(type(value), io.IOBase)):
        return False
    with contextlib.suppress(OSError, ValueError):
        return value.readable() and not value.writable() and value.seekable()
    return False


def parts_of(stream: Any, depth: int = _MAX_DEPTH) -> Iterator[Any]:
    """It, and the iterators that it draws on. Before Python 3.11 a generator has them through its frame."""
    yield stream
    is_transparent = type(stream).__module__ in (*_PYTHONS_OWN, "_csv")
    inner = gc.get_referents(stream) if depth and is_transparent else []
    if type(stream) in (zip, map, itertools.zip_longest):
        inner = gc.get_referents(*(each for each in inner if type(each) is tuple))  # such a tuple may hold a NULL
    for each in inner:
        if hasattr(type(each), "__next__") or (type(each) is FrameType and type(stream) is GeneratorType):
            yield from parts_of(each, depth - 1)


def _pass_of(part: Any, *, has_loader: bool) -> _Pass | None:
    if (left := left_in(part)) is not None:
        return _Pass(None, -left)
    if is_being_read(part):
        with contextlib.suppress(OSError):
            return _Pass(weakref.ref(part), os.lseek(part.fileno(), 0, os.SEEK_CUR))
    is_opaque = _is_of_library(part) and not is_endless_generator(part) and type(part).__weakrefoffset__
    return _Pass(weakref.ref(part), 0) if is_opaque and not has_loader else None


def _position_in(part: Any) -> Any:
    try:
        return part.tell() if is_being_read(part) else left_in(part)
    except OSError:  # a text file does not tell while it is iterated over
        return object()


def left_in(iterator: Any) -> int | None:
    """For those of Python's own collections."""
    kind = type(iterator)
    if kind.__module__ in (*_PYTHONS_OWN, "collections", "_collections") and hasattr(kind, "__length_hint__"):
        with contextlib.suppress(OverflowError, TypeError):
            return operator.length_hint(iterator)
    return None


def _is_of_library(part: Any) -> bool:
    """Whether it is an iterator that neither the user nor Python has written, such as a database's cursor."""
    if type(part) is GeneratorType:
        code = part.gi_code if part.gi_frame else None
    elif (code := getattr(getattr(type(part), "__next__", None), "__code__", None)) is None:
        return type(part).__module__ not in _PYTHONS_OWN and not isinstance(part, io.IOBase)
    return code is not None and not frames.is_users[code.co_filename] and not is_ours(code.co_filename)


def _picked_unseen(parts: list[Any]) -> Iterator[Any]:
    """The collections that a library's endless generator holds, and does not go through in order."""
    in_order = {id(items) for each in parts if left_in(each) is not None for items in gc.get_referents(each)}
    for frame in (each.gi_frame for each in parts if is_endless_generator(each) and _is_of_library(each)):
        yield from (items for items in held_by(frame, frames.variables(frame)) if id(items) not in in_order)


def _enough_of(items: Any) -> int:
    """How many, taken at random, show all the traits that there are. It is the most of a few tries."""
    wanted, chance, most = traits.of_items(items), random.Random(0), SMALL
    for _ in range(_TRIES):
        shuffled, count = chance.sample(items, len(items)), SMALL
        while count < len(items) and not wanted <= traits.of_items(shuffled[:count]):
            count *= 2
        most = max(most, count)
    return min(most, len(items))
