"""Follows DataLoaders: counts their work and the samples that they read, and notes where their batches come from."""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils.data import ChainDataset, DataLoader, IterableDataset, TensorDataset, dataloader

from ...._core.facts.progress import DatasetUse
from ...._core.patching import after, replace
from ...._core.source import syntax
from ... import extensions
from ...operators.intercept import tensors_in
from .. import events, frames
from ..tracking.tensor_origins import Line, Origins
from ..work_meter import Meter
from .iterators import Loops, Site, length_of
from .samples import Samples, unwrapped

_SECONDS_PER_SAMPLE = 0.0001
_MAX_DATASETS = 64
_MAX_SAMPLES_TO_TELL_APART = 200_000_000


class Source(NamedTuple):
    """Where the last batch came from."""

    batch_size: int | None
    line: Line | None
    dataset: Callable[[], Any]  # held weakly, since it may be on the GPU


def _weakly(dataset: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(dataset)
    except TypeError:  # a plain list
        return lambda: None


def _sample_line(kind: type) -> Line | None:
    """The last line of the user's own `__getitem__`, which returns the sample."""
    code = getattr(getattr(kind, "__getitem__", None), "__code__", None)
    if code is None or not frames.is_users[code.co_filename]:
        return None
    return code.co_filename, max(line or 0 for _, _, line in code.co_lines())


class _Borrower:
    """A loader that only borrows torch's iterators. Its batches are made whole, as those of an iterable dataset are."""

    batch_sampler = None

    def __init__(self, loader: Any) -> None:
        known = filter(None, (read(loader) for read in extensions.loader_readers))
        self._true_loader, self.batch_size, samples = next(known, (loader, None, 0))
        self.dataset = ChainDataset([])
        self.num_workers = loader.num_workers
        self.sampler = range(samples)

    def __len__(self) -> int:
        return len(self._true_loader)


class Reading:
    """What has been read of one dataset, through the loaders that one line makes."""

    def __init__(self, line: Line | None, samples: int | None, *, has_indices: bool) -> None:
        self.line = line
        self.samples = samples
        self.batches = 0
        self.whole_passes = 0
        self._count = 0
        is_countable = has_indices and samples is not None and samples <= _MAX_SAMPLES_TO_TELL_APART
        self._is_read = bytearray(samples or 0) if is_countable else None

    def note_batch(self, indices: Any, size: int) -> None:
        self.batches += 1
        self._count += 0 if self.whole_passes else size
        if self._is_read is not None:
            try:
                for index in indices if isinstance(indices, (list, tuple)) else [indices]:
                    self._is_read[index] = 1
            except (TypeError, IndexError):  # a sampler may give any keys
                self._is_read = None

    def fact(self) -> DatasetUse:
        count = self._count if self._is_read is None else self._is_read.count(1)
        return DatasetUse(syntax.place_at(self.line), min(count, self.samples or count), self.samples)


class Pass:
    """One pass over a loader."""

    def __init__(self, loops: Loops, loader: Any, reading: Reading) -> None:
        self.loader: Any = loader
        self.reading = reading
        self.has_ended = False
        self.loop = loops.open(Site(*(reading.line or ("", 0))), lambda: length_of(loader))
        self.drawn: deque[Any] = deque()  # the indices of the batches that have yet to be given
        self.operators_seen = loops.meter.operators
        weakref.finalize(self, loops.close, self.loop, None).atexit = False


def pass_of(iterator: Any) -> Pass:
    return iterator._cudamedic_pass


def _draw(original: Any, iterator: Any) -> Any:
    indices = original(iterator)
    pass_of(iterator).drawn.append(indices)
    return indices


class Loaders:
    def __init__(self, meter: Meter, loops: Loops, origins: Origins, samples: Samples) -> None:
        self._meter = meter
        self._loops = loops
        self._origins = origins
        self._samples = samples
        self._lines: dict[int, Line | None] = {}  # by the loader's id, which its successor overwrites
        self.readings: dict[tuple[Any, ...], Reading] = {}
        self.latest = Source(None, None, lambda: None)

    def install(self) -> None:
        base = dataloader._BaseDataLoaderIter
        events.loader_made.before(self._note_line)
        after(base, "__init__", self._begin_pass)
        after(base, "_reset", self._begin_pass)
        replace(base, "_next_index", _draw)
        events.next_batch.around(self._next)

    def facts(self) -> tuple[DatasetUse, ...]:
        return tuple(reading.fact() for reading in list(self.readings.values())[:_MAX_DATASETS] if reading.batches)

    def _note_line(self, loader: Any, /, *_args: Any, **_kwargs: Any) -> None:
        self._lines[id(loader)] = frames.user_line(sys._getframe())

    def _begin_pass(self, iterator: Any, loader: Any, *_args: Any, **_kwargs: Any) -> None:
        line = self._lines.get(id(loader))
        loader = loader if isinstance(loader, DataLoader) else _Borrower(loader)
        samples = len(loader.sampler) or None if isinstance(loader, _Borrower) else length_of(loader.dataset)
        key = line, type(loader.dataset), samples
        if key not in self.readings:
            self.readings[key] = Reading(line, samples, has_indices=not isinstance(loader.dataset, IterableDataset))
        iterator._cudamedic_pass = Pass(self._loops, loader, self.readings[key])

    def _next(self, original: Any, iterator: Any) -> Any:
        this = pass_of(iterator)
        loop, size = this.loop, this.loader.batch_size
        self._samples.note_asking(this.loader, this.reading.line)
        if this.operators_seen != self._meter.operators and loop.position:
            self._loops.begin_iteration(loop, sys._getframe())
        this.operators_seen = self._meter.operators
        try:
            batch = original(iterator)
        except StopIteration:
            self._end_pass(this)
            raise
        loop.position += 1
        indices = this.drawn.popleft() if this.drawn else None
        this.reading.note_batch(indices, len(indices) if isinstance(indices, list) else size or 1)
        if loop.position == loop.length:  # a library may never ask for more, or the sampler may start again
            self._end_pass(this)
        self._meter.seconds += _SECONDS_PER_SAMPLE * (size or 1)
        self._samples.note_batch(indices)
        self._note_origins(this, batch)
        return batch

    def _end_pass(self, this: Pass) -> None:
        if not this.has_ended:
            this.has_ended = True
            this.reading.whole_passes += 1
            self._loops.close(this.loop, None)

    def _note_origins(self, this: Pass, batch: Any) -> None:
        dataset, _ = unwrapped(this.loader.dataset)
        self.latest = Source(this.loader.batch_size, this.reading.line, _weakly(dataset))
        tensors = tensors_in(batch.values() if isinstance(batch, dict) else [batch])
        columns = dataset.tensors if isinstance(dataset, TensorDataset) else ()
        made_at = _sample_line(type(dataset)) or this.reading.line
        for position, tensor in enumerate(tensors[:16]):
            line = self._origins.of(columns[position]) if len(columns) == len(tensors) else None
            self._origins.note_on_cpu(tensor, line or made_at)
