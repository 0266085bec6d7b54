"""Follows DataLoaders: counts their work and the samples that they read, and notes where their batches come from."""

import contextlib
import functools
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils.data import ChainDataset, DataLoader, IterableDataset, SequentialSampler, TensorDataset, dataloader

from ...._core.facts.progress import DatasetUse
from ...._core.patching import after, replace
from ... import extensions
from ...operators.intercept import tensors_in
from .. import events, frames
from ..tracking.tensor_origins import Line, Origins
from ..work_meter import Meter
from .dataset_state import fingerprint
from .endless import is_endless_stream
from .iterators import Loops, length_of
from .passes import Pass, Reading
from .samples import Samples, unwrapped

_SECONDS_PER_SAMPLE = 0.0001
_MAX_DATASETS = 64
_BATCHES_OF_AN_ENDLESS_STREAM = 1000  # that count as a sample of it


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


class Borrower:
    """A loader that only borrows torch's iterators. Its batches are made whole, as those of an iterable dataset are."""

    batch_sampler = None

    def __init__(self, loader: Any) -> None:
        known = filter(None, (read(loader) for read in extensions.loader_readers))
        self.known = next(known, extensions.ForeignLoader(loader))
        self.batch_size = self.known.batch_size
        self.dataset = ChainDataset([])
        self.num_workers = loader.num_workers
        self.sampler = range(self.known.samples)

    def __len__(self) -> int:
        return len(self.known.loader)


def is_loaders_iterator(value: Any) -> bool:
    return issubclass(type(value), dataloader._BaseDataLoaderIter) and "_cudamedic_pass" in vars(value)


def pass_of(iterator: Any) -> Pass:
    return iterator._cudamedic_pass


def _draw(original: Any, iterator: Any) -> Any:
    key = original(iterator)
    pass_of(iterator).drawn.append(key)
    return key


class Loaders:
    def __init__(self, meter: Meter, loops: Loops, origins: Origins, samples: Samples) -> None:
        self._meter = meter
        self._loops = loops
        self._origins = origins
        self._samples = samples
        self._lines: dict[int, Line | None] = {}  # by the loader's id, which its successor overwrites
        self._readings: dict[tuple[Any, ...], Reading] = {}
        self.latest = Source(None, None, lambda: None)
        self.batches = 0
        self.loading_seconds = 0.0
        self.new_batches = 0  # with samples that the model had not had
        self.on_pass: list[Callable[[Pass], None]] = []  # before any worker starts
        self.on_batch: list[Callable[[Pass, Any, Any], None]] = []  # with the iterator and the batch
        self.on_error: list[Callable[[Pass], None]] = []
        self.on_end: list[Callable[[Pass], None]] = []
        self.waiting: tuple[Pass, float] | None = None  # for a batch, and since when

    def install(self) -> None:
        base = dataloader._BaseDataLoaderIter
        events.loader_made.before(self._note_line)
        after(base, "__init__", self._begin_pass)
        after(base, "_reset", self._begin_pass)
        replace(base, "_next_index", _draw)
        events.next_batch.around(self._next)

    def facts(self) -> tuple[DatasetUse, ...]:
        return tuple(reading.fact() for reading in list(self._readings.values()) if reading.batches)

    def is_swapping(self) -> bool:
        return any(reading.swaps for reading in self._readings.values())

    def _note_line(self, loader: Any, /, *_args: Any, **_kwargs: Any) -> None:
        self._lines[id(loader)] = frames.user_line(sys._getframe())

    def _begin_pass(self, iterator: Any, loader: Any, *_args: Any, **_kwargs: Any) -> None:
        line = self._lines.get(id(loader))
        loader = loader if isinstance(loader, DataLoader) else Borrower(loader)
        iterator._cudamedic_pass = this = Pass(self._loops, loader, self._reading_of(loader, line))
        for listener in self.on_pass:
            listener(this)

    def _reading_of(self, loader: Any, line: Line | None) -> Reading:
        """One line may make a loader for each fold or shard, or a new one over the same data in each epoch."""
        dataset, state = loader.dataset, None
        is_stream = isinstance(dataset, IterableDataset)
        samples = len(loader.sampler) or None if isinstance(loader, Borrower) else length_of(dataset)
        with contextlib.suppress(Exception):  # the job's objects can be anything
            state = None if is_stream else fingerprint(dataset, with_numbers=False)
        key = line, type(dataset), samples, state
        if key not in self._readings:
            done = [each for each, reading in self._readings.items() if not reading.unread]
            for oldest in done[: max(len(done) + 1 - _MAX_DATASETS, 0)]:
                del self._readings[oldest]
            reading = self._readings[key] = Reading(line, samples, has_indices=not is_stream)
            reading.is_endless, reading.is_foreign = is_endless_stream(loader), isinstance(loader, Borrower)
            reading.is_in_order = type(getattr(loader.batch_sampler, "sampler", loader.sampler)) is SequentialSampler
            reading.choices = unwrapped(dataset)[1]
        return self._readings[key]

    def _next(self, original: Any, iterator: Any) -> Any:
        this = pass_of(iterator)
        loop, reading, size = this.loop, this.reading, this.loader.batch_size
        self._samples.note_asking(this.loader, reading.line)
        if this.operators_seen != self._meter.operators and loop.position:
            self._loops.begin_iteration(loop, sys._getframe())
        this.operators_seen, this.is_new = self._meter.operators, False
        self.waiting = this, (started := time.monotonic())
        try:
            batch = this.take(functools.partial(original, iterator))
        except StopIteration:
            self._end_pass(this)
            raise
        except Exception as error:
            vars(error)[frames.FROM_LOADER] = True
            loop.position += 1
            for listener in self.on_error:
                listener(this)
            raise
        finally:
            self.waiting = None
        this.loading_seconds += (seconds := time.monotonic() - started)
        self.loading_seconds += seconds
        loop.position += 1
        reading.batches += 1
        self.batches += 1
        if this.is_swapped or this.turn:
            this.is_new = True
        elif not this.is_filler:
            this.is_new = reading.note(this.key, this.batch_size)
        self.new_batches += this.is_new and not (reading.is_endless and reading.batches > _BATCHES_OF_AN_ENDLESS_STREAM)
        self._meter.seconds += _SECONDS_PER_SAMPLE * (size or 1)
        self._samples.is_mid_pass = True
        self._note_origins(this, batch)
        for hear in self.on_batch:
            hear(this, iterator, batch)
        if loop.position == this.length:  # a library may never ask for more, or the sampler may start again
            self._end_pass(this)
        return batch

    def _end_pass(self, this: Pass) -> None:
        if not this.has_ended:
            this.has_ended = True
            this.reading.whole_passes += 1
            self._loops.close(this.loop, None)
            for listener in self.on_end:
                listener(this)

    def _note_origins(self, this: Pass, batch: Any) -> None:
        dataset, _ = unwrapped(this.loader.dataset)
        self.latest = Source(this.loader.batch_size, this.reading.line, _weakly(dataset))
        tensors = tensors_in(batch.values() if isinstance(batch, dict) else [batch])
        columns = dataset.tensors if isinstance(dataset, TensorDataset) else ()
        made_at = _sample_line(type(dataset)) or this.reading.line
        for position, tensor in enumerate(tensors[:16]):
            line = self._origins.of(columns[position]) if len(columns) == len(tensors) else None
            self._origins.note_on_cpu(tensor, line or made_at)
