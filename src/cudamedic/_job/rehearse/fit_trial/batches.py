"""Changes the batch size of DataLoaders, and notes which of them the job trains on."""

import dataclasses
import functools
import sys
from typing import Any

from torch.utils.data import BatchSampler

from ...._core.facts import Place
from ...._core.facts.trials import LoaderUse, TrialSettings
from ...._core.patching import Function, replace
from ...._core.source import syntax
from ...probe import events, frames
from ...probe.loops.iterators import length_of
from ...probe.work_meter import Meter
from .survey_file import SurveyFile

_PARAMETERS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler")  # a BatchSampler's size is second too


class Batches:
    def __init__(self, settings: TrialSettings, survey_file: SurveyFile, meter: Meter) -> None:
        self._settings = settings
        self._survey_file = survey_file
        self._meter = meter
        self._places: dict[int, Place | None] = {}  # by the id of the batch sampler
        self._latest: LoaderUse | None = None
        self._is_new_pass = False

    def install(self) -> None:
        events.loader_made.around(functools.partial(self._resize, lambda loader: loader.batch_sampler))
        replace(BatchSampler, "__init__", functools.partial(self._resize, lambda sampler: sampler))
        events.next_batch.before(self._note_batch)
        events.before_training_backward(self._note_backward)

    def _resize(self, sampler_of: Function, construct: Function, this: Any, /, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        is_chosen = self._settings.loader_size is not None and given.get("batch_sampler") is None
        if is_chosen and given.get("batch_size", 1) == self._settings.loader_size:
            if len(args) > 1:
                args = (args[0], self._settings.value, *args[2:])
            else:
                kwargs["batch_size"] = self._settings.value
        construct(this, *args, **kwargs)
        line = frames.user_line(sys._getframe())
        self._places[id(sampler_of(this))] = line and syntax.place(*line)

    def _note_batch(self, iterator: Any) -> None:
        sampler = iterator._index_sampler
        size = getattr(sampler, "batch_size", None)
        if type(size) is not int:
            return
        samples = length_of(getattr(sampler, "sampler", None))
        self._latest = LoaderUse(size, samples, self._places.get(id(sampler)))
        if not iterator._num_yielded:
            self._is_new_pass = True
            self._survey_file.add("loaders", self._latest)

    def _note_backward(self) -> None:
        if not self._survey_file.survey.first_step_elements:
            self._survey_file.note(first_step_elements=self._meter.elements)
        if self._latest and self._is_new_pass:
            self._is_new_pass = False
            self._survey_file.add("loaders", dataclasses.replace(self._latest, trains=True))
