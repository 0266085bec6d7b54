"""What rehearsed calls gave, and what may be concluded of a call with other sizes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ...operators.skipping.placeholders import Placeholder
from .deferred_memory import Block, Gradients

REHEARSALS = 2  # the first may fill a cache, or make a library's workspace
_SIZES_TO_INFER_FROM = 8
_MAX_RECORDS = 2048


class OutputShape(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    placeholder: Placeholder
    kind: type
    requires_grad: bool
    weights: tuple[int, ...] = ()  # the positions of those that a backward pass from it reaches
    inputs: tuple[int, ...] = ()  # and of the inputs


@dataclass(eq=False)
class CallRecord:
    sizes: tuple[int, ...]
    outputs: tuple[OutputShape, ...]
    leaves: tuple[Any, ...]  # of the result: a constant in a tuple of its own, or the position of an output
    tree: Any  # None if the result is its one leaf
    operators: int
    is_resizable: bool  # no operator's fate depends on how its sizes divide, as a convolution's does
    graph_bytes: int
    blocks: Sequence[Block]
    generation: int = 0

    @functools.cached_property
    def differentiable(self) -> tuple[OutputShape, ...]:
        return tuple(output for output in self.outputs if output.requires_grad)

    def agrees_with(self, other: "CallRecord") -> bool:
        """In all but sizes."""
        alike = [[(len(each.shape), each.dtype, *each[-4:]) for each in one.outputs] for one in (self, other)]
        return (self.leaves, self.tree, alike[0]) == (other.leaves, other.tree, alike[1])


def _covers(larger: tuple[int, ...], smaller: tuple[int, ...]) -> bool:
    return all(map(int.__ge__, larger, smaller))


class Family:
    """The records of the calls of one model, in one state and one mode, that differ only in their sizes."""

    def __init__(self) -> None:
        self._records: dict[tuple[int, ...], CallRecord] = {}
        self._inferred: dict[tuple[int, ...], CallRecord] = {}
        self._largest: list[CallRecord] = []  # of the latest generation, those that no other covers
        self._met: list[tuple[int, ...]] = []  # the sizes that no others cover
        self.rehearsals = 0
        self.refusals = 0  # the recordings in a row that gave no record
        self.is_replayable = self.is_resizable = True
        self.is_differentiated_twice = False  # no record shows the graph of a backward pass, nor do its children's
        self.gradients: Gradients | None = None
        self.unhooked_at = -1  # the count of the job's hooks, when its weights were last seen to have none

    def add(self, record: CallRecord) -> bool:
        """Whether it agrees with what is known."""
        earlier = self._records.get(record.sizes)
        if earlier and not (earlier.agrees_with(record) and _shapes(earlier) == _shapes(record)):
            self.is_replayable = False
        if len(self._records) < _MAX_RECORDS:
            self._records[record.sizes] = record
        self._inferred.pop(record.sizes, None)
        self.is_resizable &= record.is_resizable
        self.rehearsals += 1
        current = (other for other in self._largest if other.generation == record.generation)
        self._largest = [other for other in current if not _covers(record.sizes, other.sizes)]
        if not any(_covers(other.sizes, record.sizes) for other in self._largest):
            self._largest.append(record)
        return self.is_replayable

    def meet(self, sizes: tuple[int, ...]) -> bool:
        """Whether it may need more memory than any call so far, even one that gave no record."""
        is_new = not any(_covers(other, sizes) for other in self._met)
        if is_new:
            self._met = [sizes, *(other for other in self._met if not _covers(sizes, other))]
        return is_new

    def find(self, sizes: tuple[int, ...], generation: int) -> CallRecord | None:
        """One that can be replayed. A call at least as large must have been rehearsed in this generation."""
        if self.rehearsals < REHEARSALS or not self.is_replayable or self.is_differentiated_twice:
            return None
        for covering in self._largest:
            if covering.generation == generation and _covers(covering.sizes, sizes):
                break
        else:
            return None
        record = self._records.get(sizes) or self._inferred.get(sizes)
        if record is None and (record := self._infer(sizes, covering)) and len(self._inferred) < _MAX_RECORDS:
            self._inferred[sizes] = record
        return record

    def _infer(self, sizes: tuple[int, ...], covering: CallRecord) -> CallRecord | None:
        """Lengths rarely repeat. One that lies among many known ones, and is like them, behaves like them."""
        known = list(self._records.values())
        if len(known) < _SIZES_TO_INFER_FROM or not (self.is_resizable and all(map(covering.agrees_with, known))):
            return None
        by_history: dict[tuple[int, ...], int] = {}  # each dimension's new size, by those that it has had
        for size, history in zip(sizes, zip(*(one.sizes for one in known), strict=True), strict=True):
            is_among = size >= min(history) and size % (math.gcd(*history) or 1) == 0 and (size > 1 or 1 in history)
            if not is_among or by_history.setdefault(history, size) != size:
                return None
        outputs = []
        for position, output in enumerate(covering.outputs):
            histories = zip(*(one.outputs[position].shape for one in known), strict=True)
            shape = tuple(by_history.get(each, each[0] if len(set(each)) == 1 else -1) for each in histories)
            if -1 in shape:
                return None
            outputs.append(output._replace(shape=shape, strides=_strides_like(output.strides, shape)))
        share = min(size / (full or 1) for size, full in zip(sizes, covering.sizes, strict=True))
        graph_bytes = int(share * covering.graph_bytes)
        return dataclasses.replace(covering, sizes=sizes, outputs=tuple(outputs), graph_bytes=graph_bytes)


def _shapes(record: CallRecord) -> list[tuple[int, ...]]:
    return [output.shape for output in record.outputs]


def _strides_like(strides: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Dense, with the dimensions in the same order."""
    result, stride = [0] * len(shape), 1
    for dimension in sorted(range(len(shape)), key=lambda at: (strides[at], -at)):
        result[dimension] = stride
        stride *= max(shape[dimension], 1)
    return tuple(result)
