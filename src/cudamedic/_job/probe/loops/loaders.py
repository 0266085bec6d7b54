"""Follows DataLoaders: counts their work, notes where their batches come from, and cuts them short.

A cut loader gives the batches that its workers have begun, one more, and its true last one. Nothing between is loaded.
"""

import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch.utils.data import ChainDataset, DataLoader, IterableDataset, TensorDataset, dataloader

from ...._core.patching import after, replace
from ... import extensions
from ...operators.intercept import tensors_in
from .. import events, frames
from ..tracking.tensor_origins import Origins
from ..work_meter import Meter, Site
from .consumers import Taker, find_taker
from .cut_policy import Pace
from .iterators import length_of
from .loop_state import Rounds
from .samples import Samples, unwrapped, with_extremes

_SECONDS_PER_SAMPLE = 0.0001
_MAX_INDICES_TO_DRAIN = 5_000_000


class Source(NamedTuple):
    """Where the last batch came from."""

    batch_size: int | None
    line: tuple[str, int] | None
    dataset: Callable[[], Any]  # held weakly, since it may be on the GPU


def _weakly(dataset: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(dataset)
    except TypeError:  # a plain list
        return lambda: None


def _sample_line(kind: type) -> tuple[str, int] | None:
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


class _Pass:
    """One pass over a loader."""

    def __init__(self, meter: Meter, loader: Any, line: tuple[str, int] | None) -> None:
        loader = loader if isinstance(loader, DataLoader) else _Borrower(loader)
        self.loader: Any = loader
        self.line = line
        self.pace = Pace(meter, Site(*(line or ("", 0)), True, True), lambda: length_of(loader))
        self.asked = 0  # batches whose indices have been drawn
        self.drawn: deque[Any] = deque()  # the indices of those that have yet to be given
        self.last_round: int | None = None  # once it is to be cut
        self.gives_last = False
        self._meter = meter
        _passes[self.pace] = weakref.ref(self)

    def consider_cutting(self, iterator: Any) -> None:
        pace = self.pace
        taker = find_taker(pace)
        if not pace.is_forcing and self.last_round is None and taker is not Taker.COUNTER:
            partners = [this for partner in pace.partners if partner in _passes and (this := _passes[partner]())]
            if len(partners) == len(pace.partners) and self._is_due(taker, partners):
                # Loaders of one length end together, as they would have.
                together = [self, *(this for this in partners if this.pace.length == pace.length)]
                is_late = pace.agreement.settle("is late", self._meter.is_late)
                last_round = max(this.asked for this in together) + (1 if is_late else 2) + pace.surplus
                for this in together:
                    this.last_round = last_round
        if self.last_round is not None and not pace.is_forcing:
            self._cut(iterator, self.last_round)

    def _is_due(self, taker: Taker, partners: list["_Pass"]) -> bool:
        pace = self.pace
        if any(this.pace.remaining + 1 < pace.remaining or this.pace.length is None for this in partners):
            return False  # a shorter one ends the `zip`
        if taker is Taker.LOOP:
            return pace.should_cut()
        loops = (other for other in self._meter.running if other.is_forcing and not other.site.is_loader)
        return pace.length is not None and any(other.remaining >= pace.remaining for other in loops)

    def _cut(self, iterator: Any, last_round: int) -> None:
        pace = self.pace
        pace.is_forcing = True
        if pace.length is not None and last_round >= pace.length:
            return
        self.gives_last = pace.length is not None and not isinstance(self.loader.dataset, IterableDataset)
        if self.gives_last:
            following = list(itertools.islice(iterator._sampler_iter, last_round - self.asked - 1))
            last = self._last_batch(with_extremes(self.loader, following, iterator._sampler_iter))
            iterator._sampler_iter = iter([*following, *last])
        pace.cut(last_round - pace.ran, gives_last=self.gives_last)

    def _last_batch(self, batches: Any) -> Iterable[Any]:
        size = self.loader.batch_size or 1
        if len(self.loader) * size <= _MAX_INDICES_TO_DRAIN:
            return deque(batches, maxlen=1)
        following = next(batches)  # it stands for the true last batch, at that one's size
        short = 0 if self.loader.drop_last or self.loader.batch_size is None else len(self.loader.sampler) % size
        return [following[:short] if short else following]


_passes: "weakref.WeakKeyDictionary[Rounds, weakref.ref[_Pass]]" = weakref.WeakKeyDictionary()


def _draw(original: Any, iterator: Any) -> Any:
    indices = original(iterator)
    iterator._cudamedic_pass.asked += 1
    iterator._cudamedic_pass.drawn.append(indices)
    return indices


class Loaders:
    def __init__(self, meter: Meter, origins: Origins, samples: Samples, *, cuts: bool) -> None:
        self._meter = meter
        self._origins = origins
        self._samples = samples
        self._cuts = cuts
        self._lines: dict[int, tuple[str, int] | None] = {}  # by the loader's id, which its successor overwrites
        self.latest = Source(None, None, lambda: None)

    def install(self) -> None:
        base = dataloader._BaseDataLoaderIter
        events.loader_made.before(self._note_line)
        after(base, "__init__", self._begin_pass)
        after(base, "_reset", self._begin_pass)
        replace(base, "_next_index", _draw)
        events.next_batch.around(self._next)

    def _note_line(self, loader: Any, /, *_args: Any, **_kwargs: Any) -> None:
        self._lines[id(loader)] = frames.user_line(sys._getframe())

    def _begin_pass(self, iterator: Any, loader: Any, *_args: Any, **_kwargs: Any) -> None:
        iterator._cudamedic_pass = _Pass(self._meter, loader, self._lines.get(id(loader)))

    def _next(self, original: Any, iterator: Any) -> Any:
        this: _Pass = iterator._cudamedic_pass
        pace = this.pace
        self._samples.note_asking(this.loader, this.line)
        if pace.has_used_gpu() and self._cuts:
            this.consider_cutting(iterator)
        if pace.ran == this.last_round and not this.gives_last:
            pace.is_forcing = False
            raise StopIteration
        batch = original(iterator)
        if pace.ran + 1 == this.last_round:
            pace.begin_last_round()
        pace.begin_rounds(1)
        self._note(this, batch)
        return batch

    def _note(self, this: _Pass, batch: Any) -> None:
        size = this.loader.batch_size
        self._meter.seconds += _SECONDS_PER_SAMPLE * (size or 1)
        self._samples.note_batch(this.drawn.popleft() if this.drawn else None)
        dataset, _ = unwrapped(this.loader.dataset)
        self.latest = Source(size, this.line, _weakly(dataset))
        tensors = tensors_in(batch.values() if isinstance(batch, dict) else [batch])
        columns = dataset.tensors if isinstance(dataset, TensorDataset) else ()
        made_at = _sample_line(type(dataset)) or this.line
        for position, tensor in enumerate(tensors[:16]):
            line = self._origins.of(columns[position]) if len(columns) == len(tensors) else None
            self._origins.note_on_cpu(tensor, line or made_at)
