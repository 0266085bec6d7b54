"""Learns what a sampler may give in a real run, by drawing from it in a worker, where its state does not matter."""

import heapq
import itertools
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SubsetRandomSampler

from ..probe.loops.passes import Key, indices_in
from .dataset import Dataset
from .fields import elements_in, fields_of

_KEYS_TO_COMPARE = 16
_MAX_PASSES = 20
_DRAWING_SECONDS = 3.0
_MAX_PASSES_DRAWN = 2000
_LARGEST_KEPT = 4096
_MAX_RUNGS = 12
_LEAST_STEP = 1.05  # in size, from one rung to the next
_LARGER = 1.02


class Order(NamedTuple):
    is_random: bool
    is_free: bool  # any samples may share a batch
    repeats: bool  # a pass may miss samples and give others twice


class Unread(NamedTuple):
    keys: list[Key]
    chance: float  # that any one batch of a real run has a given sample of these; 0 if the job never comes to them
    repeats: bool
    weights: dict[int, float]  # by which that chance differs for a sample


class Rung(NamedTuple):
    """A large batch, with the chance of any one batch being as large."""

    key: Key
    elements: int
    chance: float
    is_upper_bound: bool = False


def _nested(sampler: Any) -> Iterator[Any]:
    for _ in range(4):
        yield sampler
        if (sampler := getattr(sampler, "batch_sampler", None) or getattr(sampler, "sampler", None)) is None:
            return


def order_of(sampler: Any) -> Order:
    samplers = list(_nested(sampler))
    first, second = (repr(list(itertools.islice(sampler, _KEYS_TO_COMPARE))) for _ in range(2))
    is_seeded = any(isinstance(each, RandomSampler) or getattr(each, "shuffle", None) is True for each in samplers)
    is_random = first != second or is_seeded
    is_plain = isinstance(samplers[-1], (RandomSampler, SubsetRandomSampler, DistributedSampler))
    is_batched_plainly = len(samplers) > 1 and type(samplers[-2]) is BatchSampler
    repeats = any(getattr(each, "replacement", False) for each in samplers)
    return Order(is_random, is_random and is_plain and is_batched_plainly, repeats)


def unread(dataset: Dataset, is_read: bytearray, length: int, like: Key, *, is_alone: bool) -> Unread:
    """`is_alone` if the other ranks are only simulated, so that their shares are unread too."""
    sampler, order = dataset.sampler, order_of(dataset.sampler)
    innermost = list(_nested(sampler))[-1]
    weights = innermost.weights.tolist() if len(getattr(innermost, "weights", ())) == len(is_read) else []
    mean = sum(weights) / len(is_read)
    if weights or is_alone or isinstance(innermost, RandomSampler):
        indices = [index for index, done in enumerate(is_read) if not done and (not weights or weights[index])]
        if order.is_random:  # neighbours are often of one class, as no real batch is
            random.Random(0).shuffle(indices)
        # The last batch is filled up, since a short one may never occur.
        indices += indices_in(like)[: -len(indices) % len(indices_in(like))]
        keys = dataset.keys_for(indices, like)
    else:
        keys, seen = [], bytearray(is_read)
        for _ in range(_MAX_PASSES if order.is_random else 1):
            before = len(keys)
            keys += with_new_samples(itertools.islice(sampler, length), seen)
            if len(keys) == before:
                break
    chance = len(indices_in(like)) / len(is_read) if order.repeats else 1 / max(length, 1)
    relative = {index: weights[index] / mean for key in keys for index in indices_in(key)} if weights else {}
    return Unread(keys, chance if order.is_random or is_alone else 0, order.repeats, relative)


def with_new_samples(keys: Iterable[Key], seen: bytearray) -> Iterator[Key]:
    """It marks them as seen, and ends once all are."""
    unseen = seen.count(0)
    for key in keys:
        if not unseen:
            return
        if new := {int(index) for index in indices_in(key) if not seen[index]}:
            unseen -= len(new)
            for index in new:
                seen[index] = 1
            yield key


def turn_of(sampler: Any, key: Key, length: int) -> int | None:
    """Which batch of a pass it is, from 1. None if the order is random."""
    keys = () if order_of(sampler).is_random else itertools.islice(sampler, length)
    return next((turn for turn, each in enumerate(keys, 1) if indices_in(each) == indices_in(key)), None)


def largest_batches(
    dataset: Dataset, length: int, batch_size: int, least_elements: float, too_many: float, *, only_worst: bool
) -> list[Rung]:
    """Ever rarer and larger ones, beyond `least_elements`. None if even the largest has fewer than `too_many`."""
    sizes, order = dataset.sizes.of, order_of(dataset.sampler)
    known = [index for index, size in enumerate(sizes) if size]
    if not order.is_random or not known:
        return []
    worst = heapq.nlargest(batch_size, known, key=sizes.__getitem__)

    def elements(key: Key) -> int:
        return elements_in(fields_of(dataset.fetch(key), len(key)))

    if order.is_free and elements(worst) < max(too_many, _LARGER * least_elements):
        return []
    if order.is_free and only_worst:
        return [Rung(worst, elements(worst), 0)]
    is_padded = elements([worst[0], min(known, key=sizes.__getitem__)]) > 0.9 * elements([worst[0]] * 2)
    largest, drawn = _draw(dataset, length, is_padded)
    step = max(_LEAST_STEP, (largest[-1][0] / largest[0][0]) ** (1 / _MAX_RUNGS))
    rungs, size_reached = [], 0.0
    for at, (size, _, key) in enumerate(largest):
        if size >= step * size_reached:
            rungs.append(Rung(key, 0, (len(largest) - at) / drawn))
            size_reached = size
    rungs += [Rung(worst, 0, 1 / drawn, is_upper_bound=True)] if order.is_free else []
    ladder = []
    for rung in rungs:
        if (count := elements(rung.key)) > _LARGER * least_elements:
            ladder.append(rung._replace(elements=count))
            least_elements = count
    return ladder[-1 if only_worst else 0 :] if least_elements >= too_many else []


def _draw(dataset: Dataset, length: int, is_padded: bool) -> tuple[list[tuple[int, int, Key]], int]:
    """The largest batches of many passes, each after its size and in that order; and how many were drawn."""
    size_at, heap, drawn = dataset.sizes.of.tolist().__getitem__, list[Any](), 0
    deadline = time.monotonic() + _DRAWING_SECONDS
    for epoch in range(_MAX_PASSES_DRAWN):
        for each in _nested(dataset.sampler):
            getattr(each, "set_epoch", lambda _epoch: None)(epoch)
        for key in itertools.islice(dataset.sampler, length):
            drawn += 1
            size = len(key) * max(map(size_at, key)) if is_padded else sum(map(size_at, key))
            (heapq.heappush if len(heap) < _LARGEST_KEPT else heapq.heappushpop)(heap, (size, drawn, key))
            if drawn > len(dataset.sizes.of) and time.monotonic() > deadline:  # one pass may be all but endless
                break
        if time.monotonic() > deadline:
            break
    return sorted(heap), drawn
