"""Keeps the job's latest batches in sight, to say which sample a fault has come from.

The batch that fails need not be the latest: a prefetcher runs ahead of the model.
"""

import dataclasses
import functools
import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.facts import Process
from ..._core.facts.data import BadSamples, Sample
from ..._core.source import syntax
from .. import private_torch
from ..operators import host
from ..operators.assertions import Violation
from ..operators.costs import MIB
from ..probe.loops.passes import Key, Reading, indices_in
from . import naming, sampling, symptoms
from .culprits import Search
from .dataset import Dataset
from .extremes import Records
from .fields import Fields
from .reader import find_loss
from .symptoms import Symptom

_BATCHES_KEPT = 6
_BATCHES_IN_FLIGHT = 3
_LARGEST_KEPT_BYTES = 64 * MIB
# If it dies while it hands over a tensor, the loader fails before it learns of the signal.
_WORKER_DIED = re.compile(r"DataLoader worker \(pid|in rebuild_storage_fd")


class Given(NamedTuple):
    """A batch that the job has been given, or has asked for in vain."""

    reading: Reading
    records: Records
    dataset: Dataset | None
    key: Key
    position: int  # in its pass, from 1
    length: int | None
    fields: Fields
    indices: list[int] | None  # of its rows, if it is known to keep their order


def _kept(leaf: Any) -> Any:
    """A copy, since the job may change its batch. Pictures and sound hold no index."""
    if not isinstance(leaf, Tensor):
        return leaf
    is_large = leaf.nbytes > (MIB if leaf.is_floating_point() else _LARGEST_KEPT_BYTES)
    return torch.empty(leaf.shape, device="meta") if is_large else leaf.clone()


class Blame:
    def __init__(self, *, is_forked: bool) -> None:
        self._is_forked = is_forked
        self._recent: deque[Given] = deque(maxlen=_BATCHES_KEPT)
        self._sound: dict[Reading, list[int]] = {}  # a few of each batch that has gone through the model
        self._raised: Given | None = None
        self._refused: tuple[Given, Symptom] | None = None
        self._non_finite: tuple[Given, Symptom] | None = None
        self.in_workers: tuple[Given, deque[Key]] | None = None  # with the batches that they have begun

    def note_batch(self, given: Given | None) -> None:
        """None for one that has nothing new."""
        self._raised = None
        if self._recent and (given is None or len(self._recent) == _BATCHES_KEPT):
            oldest = self._recent.popleft()
            self._sound = {oldest.reading: self._sound.get(oldest.reading, [])}
            self._sound[oldest.reading] += _telling(oldest)
        if given:
            with private_torch.no_torch_function(), host.plain_dispatch():
                fields = {name: list(map(_kept, leaves)) for name, leaves in given.fields.items()}
            self._recent.append(given._replace(fields=fields))

    def note_error(self, given: Given) -> None:
        self._raised = given

    def note_non_finite(self, given: Given, field: str) -> None:
        with private_torch.no_torch_function(), host.plain_dispatch():
            self._non_finite = self._non_finite or (given._replace(fields={}), symptoms.non_finite(field, given.fields))

    def note_long_target(self, lengths: list[int], row: int) -> None:
        for given in () if self._non_finite else reversed(self._recent):
            if symptom := symptoms.with_lengths(given.fields, lengths, row):
                self._non_finite = given, symptom
                return

    def note_violation(self, violation: Violation) -> None:
        batches = list(self._recent)[::-1]
        with private_torch.no_torch_function(), host.plain_dispatch():
            values = host.lower(violation.rule.values)
            found = symptoms.out_of_range([(each.fields, each.records) for each in batches], values, violation)
        self._refused = found and (batches[found[0]], found[1])

    def findings(self, facts: Process, deadline: float) -> Iterator[BadSamples]:
        """The sample that the job has met, and then, unless the deadline has passed, all that are like it."""
        for given, search, found in self._searches(facts):
            if found:
                yield (found := self._with_turn(given, found))
                if search and deadline and found.kind != "length":  # its bound differs from sample to sample
                    yield search.all_like(found, range(given.reading.samples or 0), given.key, deadline)
                return

    def search(self, given: Given) -> Search | None:
        return Search(given.dataset, _known(given), is_forked=self._is_forked) if given.dataset else None

    def _searches(self, facts: Process) -> Iterator[tuple[Given, Search | None, BadSamples | None]]:
        failure = facts.failure
        if facts.assertion or not (failure or facts.died_of_memory):
            shown = self._refused if facts.assertion else self._non_finite if facts.corruption else None
            if shown:
                yield from self._by_symptom(*shown)
        elif failure and _WORKER_DIED.search(failure.printed) and self.in_workers:
            given, drawn = self.in_workers
            keys = [*([self._raised.key] if self._raised else []), *drawn]
            if given.dataset and (search := self.search(given)):
                yield from (
                    (given._replace(key=each.key), None, search.by_loss(each))
                    for each in find_loss(given.dataset, keys)
                )
        elif failure and failure.is_in_loader and self._raised:
            given = self._raised
            if search := self.search(given):
                yield given, search, search.by_error(given.key)
            elif given.position > 1 and given.reading.is_read is None:
                sample = Sample(None, failure.kind)
                yield given, None, dataclasses.replace(_known(given), kind="error", samples=(sample,))
        elif failure and failure.non_finite and self._non_finite:
            yield from self._by_symptom(*self._non_finite)
        elif failure and "box" in failure.message.lower():
            shown_by = ((given, symptoms.empty_box(given.fields)) for given in reversed(self._recent))
            yield from (found for given, box in shown_by if box for found in self._by_symptom(given, box))
        if facts.assertion or facts.fatal_out_of_memory or (failure and not failure.is_in_loader):
            yield from self._by_size(facts)

    def _by_symptom(self, given: Given, symptom: Symptom) -> Iterator[tuple[Given, Search | None, BadSamples | None]]:
        if search := self.search(given):
            yield given, search, search.by_symptom(given.key, symptom)
        # A stream cannot be read again, and a random crop may come out otherwise.
        if symptom.value and symptom.row is not None and given.indices is not None and symptom.row < len(given.indices):
            index, row = given.indices[symptom.row], naming.name_in(given.fields, symptom.row)
            sample = Sample(index if index >= 0 else None, symptom.value, row=row)
            yield (
                given,
                None,
                dataclasses.replace(_known(given), kind=symptom.kind, field=symptom.field, samples=(sample,)),
            )

    def _by_size(self, facts: Process) -> Iterator[tuple[Given, Search | None, BadSamples | None]]:
        fact, failure, shortage = facts.assertion, facts.failure, facts.fatal_out_of_memory
        is_in_model = fact.counts_up if fact else shortage or (failure and (failure.context.module or failure.operator))
        recent = list(self._recent)
        for at in range(len(recent) - 1, -1, -1)[: _BATCHES_IN_FLIGHT if is_in_model else 0]:
            given = recent[at]
            if search := self.search(given):
                earlier = (index for each in recent[:at] if each.reading is given.reading for index in _telling(each))
                sound = [*self._sound.get(given.reading, ()), *earlier]
                clues = f"{fact.largest + 1}" if fact else failure.message if failure and not shortage else ""
                yield given, search, search.by_size(given.key, sound, clues, limit=int(fact.high) + 1 if fact else None)

    def _with_turn(self, given: Given, found: BadSamples) -> BadSamples:
        if given.dataset is None or not given.dataset.sampler:
            return dataclasses.replace(found, batch=None if given.dataset or given.reading.is_read else given.position)
        find = functools.partial(sampling.turn_of, given.dataset.sampler, given.key, given.length or 0)
        turn = given.dataset.run(find) if self._is_forked else None
        return dataclasses.replace(found, batch=turn if isinstance(turn, int) else None)


def _known(given: Given) -> BadSamples:
    return BadSamples("", syntax.place_at(given.reading.line), (), total=given.reading.samples, batches=given.length)


def _telling(given: Given) -> list[int]:
    """Its first sample, its smallest and its largest."""
    indices = indices_in(given.key)
    if given.dataset is None or not (given.reading.is_read or given.reading.is_foreign):
        return []
    extremes = (pick(indices, key=given.dataset.sizes.of.__getitem__) for pick in (min, max))
    return list(itertools.chain(indices[:1], extremes))
