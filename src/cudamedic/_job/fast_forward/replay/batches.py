"""Spares a job that is short of time the loading of its later epochs: a few batches are given again and again.

A pass still has its true length, its true first batches and its true last one. Only a loader that has been read whole,
and that feeds training, is treated so. Where only memory matters, any loader is.
"""

import copy
import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from ...._core.patching import Function
from ... import private_torch
from ...operators.costs import MIB
from ...probe import events
from ...probe.loops.loaders import Pass, pass_of
from ...probe.work_meter import Meter

RELAYS_ERRORS = True  # see _core/patching.py

_BATCHES_KEPT = 4
_WORTH_SAVING_SECONDS = 0.001  # for each batch
_MAX_INDICES_TO_DRAIN = 20_000_000


class _Reuse:
    def __init__(self, steps: int) -> None:
        self.first_steps = steps
        self.kept: list[Any] = []
        self.loading_seconds = 0.0
        self.owed = 0  # the batches that will not be loaded
        self.is_decided = False


class BatchReuse:
    def __init__(self, meter: Meter, is_behind: Callable[[], bool]) -> None:
        self._meter = meter
        self._is_behind = is_behind
        self._passes: weakref.WeakKeyDictionary[Pass, _Reuse] = weakref.WeakKeyDictionary()
        self.reused = 0

    def install(self) -> None:
        """Before the loaders are followed, so that they count these batches like any other."""
        events.next_batch.around(self._next)

    def _next(self, load: Function, iterator: Any) -> Any:
        this = pass_of(iterator)
        reuse = self._passes.get(this)
        if reuse is None:
            if not self._may_reuse(this):
                return load(iterator)
            reuse = self._passes[this] = _Reuse(self._meter.steps)
        if reuse.owed and this.loop.position + reuse.owed + 1 == this.loop.length:
            reuse.owed -= 1
            self.reused += 1
            this.drawn.appendleft(None)
            return _copy(reuse.kept[reuse.owed % len(reuse.kept)])
        started = time.monotonic()
        batch = load(iterator)
        if not reuse.is_decided:
            reuse.loading_seconds += time.monotonic() - started
            self._keep(reuse, batch, this, iterator)
        return batch

    def _may_reuse(self, this: Pass) -> bool:
        meter, loader = self._meter, this.loader
        is_hurried = meter.is_quick or meter.is_measuring
        if not is_hurried and not (this.reading.whole_passes and meter.is_replaying and self._is_behind()):
            return False
        is_plain = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
        return (
            is_plain
            and this.loop.length is not None
            and this.loop.length * (loader.batch_size or 1) < _MAX_INDICES_TO_DRAIN
        )

    def _keep(self, reuse: _Reuse, batch: Any, this: Pass, iterator: Any) -> None:
        leaves = private_torch.flatten(batch)[0]
        try:
            reuse.kept.append(_copy(batch))
        except Exception:  # the job's objects can be anything
            reuse.is_decided = True
        reuse.is_decided |= any(isinstance(leaf, Tensor) and leaf.is_cuda for leaf in leaves)
        if not reuse.is_decided and len(reuse.kept) == _BATCHES_KEPT:
            reuse.is_decided = True
            is_hurried = self._meter.is_quick or self._meter.is_measuring
            is_costly = reuse.loading_seconds > _BATCHES_KEPT * _WORTH_SAVING_SECONDS
            if is_hurried or (is_costly and self._meter.steps > reuse.first_steps):
                reuse.owed = _skip_to_last(this, iterator)
        if reuse.is_decided and not reuse.owed:
            reuse.kept.clear()


def _skip_to_last(this: Pass, iterator: Any) -> int:
    """Take from the sampler all but the last of the batches that no worker has begun. Gives their number."""
    undrawn = (this.loop.length or 0) - this.loop.position - len(this.drawn)
    numbered = deque(enumerate(itertools.islice(iterator._sampler_iter, max(undrawn - 1, 0)), 1), maxlen=1)
    return numbered[0][0] if numbered else 0


def _copy(batch: Any) -> Any:
    """The job may change its batch in place. That matters to labels and indices, but not to large tensors of floats."""
    leaves = private_torch.flatten(batch)[0]
    shared = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.nbytes > MIB]
    return copy.deepcopy(batch, {id(leaf): leaf.detach() for leaf in shared})
