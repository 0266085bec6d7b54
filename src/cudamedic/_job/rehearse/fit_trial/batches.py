"""Changes the batch size of DataLoaders, and notes which of them the job trains on."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, dataloader

from ...._core.facts import Place
from ...._core.facts.trials import LoaderUse, TrialSettings
from ...._core.source import syntax
from ...probe import frames
from ...probe.loops.iterators import length_of
from ...probe.loops.work_meter import Meter
from .survey_file import Surveyor

_HURRIED_EPOCHS = 3  # the second has the optimizer's state and follows an evaluation


class Batches:
    def __init__(self, settings: TrialSettings, surveyor: Surveyor, meter: Meter, stop: Callable[[], None]) -> None:
        self._settings = settings
        self._surveyor = surveyor
        self._meter = meter
        self._stop = stop
        self._places: dict[int, Place | None] = {}  # by the id of the batch sampler
        self._latest: LoaderUse | None = None
        self._is_new_pass = False
        self._training_passes = 0

    def install(self) -> None:
        self._resize(DataLoader, lambda loader: loader.batch_sampler)
        self._resize(BatchSampler, lambda sampler: sampler)
        base: Any = dataloader._BaseDataLoaderIter
        next_batch, backward = base.__next__, torch.autograd.backward

        def __next__(iterator: Any) -> Any:
            self._note_batch(iterator)
            return next_batch(iterator)

        @functools.wraps(backward)
        def noted_backward(*args: Any, **kwargs: Any) -> None:
            self._note_backward()
            backward(*args, **kwargs)

        base.__next__, torch.autograd.backward = __next__, noted_backward

    def _resize(self, kind: Any, sampler_of: Callable[[Any], Any]) -> None:
        construct, signature = kind.__init__, inspect.signature(kind.__init__)
        positional = list(signature.parameters)[1:]
        position = positional.index("batch_size")

        @functools.wraps(construct)
        def __init__(this: Any, *args: Any, **kwargs: Any) -> None:
            given = {**dict(zip(positional, args, strict=False)), **kwargs}
            is_chosen = self._settings.loader_size is not None and given.get("batch_sampler") is None
            if is_chosen and given.get("batch_size", 1) == self._settings.loader_size:
                if len(args) > position:
                    args = (*args[:position], self._settings.value, *args[position + 1 :])
                else:
                    kwargs["batch_size"] = self._settings.value
            construct(this, *args, **kwargs)
            line = frames.user_line(sys._getframe())
            self._places[id(sampler_of(this))] = line and syntax.place(*line)

        kind.__init__ = __init__

    def _note_batch(self, iterator: Any) -> None:
        sampler = iterator._index_sampler
        size = getattr(sampler, "batch_size", None)
        if type(size) is not int:
            return
        samples = length_of(getattr(sampler, "sampler", None))
        self._latest = LoaderUse(size, samples, self._places.get(id(sampler)))
        if not iterator._num_yielded:
            self._is_new_pass = True
            self._surveyor.add("loaders", self._latest)

    def _note_backward(self) -> None:
        if not self._surveyor.survey.first_step_elements:
            self._surveyor.note(first_step_elements=self._meter.elements)
        if self._latest and self._is_new_pass:
            self._is_new_pass = False
            self._surveyor.add("loaders", dataclasses.replace(self._latest, trains=True))
            self._training_passes += 1
            # Only the user's own loops can be cut, so a library would go through all its epochs.
            is_librarys = (
                all(pace.site.is_loader for pace in self._meter.running) and len(self._meter.training_loops) < 2
            )
            if self._settings.is_hurried and is_librarys and self._training_passes > _HURRIED_EPOCHS:
                self._stop()
