"""One pass over a loader, and what all passes have read of its dataset."""

import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...._core.facts.progress import DatasetUse
from ...._core.source import syntax
from ..tracking.tensor_origins import Line
from .iterators import Loop, Loops, Site, length_of

RELAYS_ERRORS = True  # see _core/patching.py

_MAX_SAMPLES_TO_TELL_APART = 200_000_000

Key = Any  # what a sampler gives for one batch: as a rule, a list of indices


def indices_in(key: Key) -> list[Any]:
    if isinstance(key, list):
        return key
    return list(key) if isinstance(key, (tuple, range)) else key.tolist() if getattr(key, "ndim", 0) == 1 else [key]


class Substitute(NamedTuple):
    """A batch that the job gets from us, and not from its loader."""

    load: Callable[[], Any]
    key: Key = None
    is_filler: bool = True  # it only stands for a batch, and is like one that the job has had
    turn: int = 0  # in a stream, the position that it has come from


class Reading:
    """What has been read of one dataset, through the loaders that one line makes."""

    def __init__(self, line: Line | None, samples: int | None, *, has_indices: bool) -> None:
        self.line = line
        self.samples = samples
        self.batches = 0
        self.whole_passes = 0
        self.count = 0  # of the samples that have been read, each once
        self.unread = 0  # that a real run may meet, once the scan has given up on them
        self.seconds_to_read: float | None = None  # those
        self.is_endless = False
        self.longest = 0
        self.scan: Any = None  # what the scan keeps of it
        self.is_in_order = False  # each pass is surely the same
        self.is_foreign = False  # its loader is not torch's
        self.choices: list[Any] = []  # the indices of the subsets that it is, outermost first
        self.swaps: deque[Substitute] = deque()  # each takes the place of whatever batch comes next
        is_countable = has_indices and samples is not None and samples <= _MAX_SAMPLES_TO_TELL_APART
        self.is_read = bytearray(samples or 0) if is_countable else None

    def note(self, key: Key, size: int) -> bool:
        """Whether this batch has samples that had not been read."""
        before = self.count
        if (is_read := self.is_read) is not None:
            try:
                for index in indices_in(key):
                    self.count += not is_read[index]
                    is_read[index] = 1
            except (TypeError, IndexError):  # a sampler may give any keys
                self.is_read = None
        if self.is_read is None and not self.whole_passes:
            self.count += size
        return self.count > before

    def whole_indices(self, key: Key) -> list[int]:
        """In the dataset under any subsets."""
        indices = list(map(int, indices_in(key)))
        for chosen in self.choices:
            indices = [int(chosen[index]) for index in indices]
        return indices

    def fact(self) -> DatasetUse:
        count = min(self.count, self.samples or self.count)
        place = syntax.place_at(self.line)
        unread = min(self.unread, (self.samples or count) - count), self.seconds_to_read
        return DatasetUse(place, count, self.samples, self.batches, *unread, self.is_endless, self.longest)


class Pass:
    def __init__(self, loops: Loops, loader: Any, reading: Reading) -> None:
        self.loader: Any = loader
        self.reading = reading
        self.has_ended = False
        self.loop = loops.open(Site(*(reading.line or ("", 0))), lambda: length_of(loader))
        self.loop.is_pass = True
        self.length = length_of(loader)
        self.drawn: deque[Key] = deque()  # the batches that its workers have begun
        self.key: Key = None  # of the latest batch
        self.is_new = False  # that has samples which the model has not had
        self.is_filler = self.is_swapped = False
        self.turn = 0
        self.loading_seconds = 0.0
        self.operators_seen = loops.meter.operators
        self.may_swap: Callable[[], bool] = lambda: True
        self.owed = 0  # the batches that `substitutes` will give
        self._substitutes: Iterator[Substitute] = iter(())
        self._owed_from = 0
        self._loops = loops
        weakref.finalize(self, loops.close, self.loop, None).atexit = False

    @property
    def batch_size(self) -> int:
        """Of the latest batch, as far as is known."""
        return (self.loader.batch_size or 1) if self.key is None else len(indices_in(self.key))

    def withdraw(self, iterator: Any) -> Iterator[Key]:
        """Take from the sampler all but the last of the batches that no worker has begun."""
        undrawn = (self.length or 0) - self.loop.position - len(self.drawn)
        return itertools.islice(iterator._sampler_iter, max(undrawn - 1, 0))

    def owe(self, count: int, substitutes: Iterator[Substitute], *, after: int) -> None:
        """Give so many of these, once the loader has given `after` more of its own."""
        self.owed, self._substitutes, self._owed_from = count, substitutes, self.loop.position + after

    def end_at(self, length: int) -> None:
        """A stream has turned out to be so long."""
        self.length = length
        for loop in (self.loop, *self._users_loops()):
            loop.length = length

    def _users_loops(self) -> list[Loop]:
        return [loop for loop in self._loops.running if loop.source_id == id(self.loader)]

    def allow_jumps(self) -> None:
        """Of the user's loop over this pass, once all that is owed is filler."""
        this = weakref.ref(self)

        def skip(count: int) -> None:
            if jumped := this():
                deque(itertools.islice(jumped._substitutes, count), maxlen=0)
                jumped.owed -= count
                jumped.loop.position += count

        is_all_owed = self.loop.position + self.owed + 1 >= (self.length or math.inf)
        for loop in self._users_loops() if is_all_owed and not self.reading.swaps else ():
            loop.skip = skip

    def take(self, load: Callable[[], Any]) -> Any:
        is_last = self.loop.position + 1 == self.length  # it may be short, which no other is
        self.is_swapped = bool(self.reading.swaps) and not is_last and self.may_swap()
        if self.owed and self.loop.position >= self._owed_from:
            self.owed -= 1
            load, self.key, self.is_filler, self.turn = next(self._substitutes)
            batch = None if self.is_swapped else load()
        else:
            try:
                batch = load()
            finally:
                self.key, self.is_filler, self.turn = self.drawn.popleft() if self.drawn else None, False, 0
        if self.is_swapped:
            load, self.key, self.is_filler, self.turn = self.reading.swaps.popleft()
            return load()
        return batch
