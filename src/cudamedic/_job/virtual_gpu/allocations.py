"""Where each GPU storage lies, so that a bare pointer can be traced to it. No reference to a storage is held.

An entry outlives its storage, until another one takes the same id. Marking a dead storage does no harm.
"""

import bisect
import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..operators.footprints import Footprint, footprint
from ..private_torch import storage_id


class Contents(enum.Enum):
    NOTHING = enum.auto()  # as `empty` left it
    CONSTANT = enum.auto()  # as `zeros` or `full` left it
    DATA = enum.auto()


class Allocation(NamedTuple):
    serial: int
    storage: int
    start: int
    size_bytes: int
    dtype: torch.dtype


class Allocations:
    def __init__(self) -> None:
        self._by_storage: dict[int, tuple[int, Footprint]] = {}  # each with its serial
        self._without_data: dict[int, Contents] = {}
        self.serials = itertools.count()

    def of(self, storage: int) -> Allocation | None:
        found = self._by_storage.get(storage)
        return found and Allocation(found[0], *found[1])

    def has_data(self, allocation: Allocation) -> bool:
        return allocation.storage not in self._without_data

    def note_results(self, fresh: Iterable[Footprint]) -> None:
        for made in fresh:
            self._by_storage[made[0]] = next(self.serials), made
            self._without_data.pop(made[0], None)

    def note_empty(self, tensor: Tensor) -> None:
        made = footprint(tensor)
        self._by_storage[made[0]] = next(self.serials), made
        self._without_data[made[0]] = Contents.NOTHING

    def note_written(self, tensor: Tensor, contents: Contents) -> None:
        if (found := self._by_storage.get(storage_id(tensor))) is None:
            return
        serial, (storage, _, size_bytes, dtype) = found
        if tensor.nbytes > size_bytes and tensor.is_contiguous():  # an `out=` that was resized
            self._by_storage[storage] = serial, (storage, tensor.data_ptr(), tensor.nbytes, dtype)
        if contents is Contents.DATA:
            self._without_data.pop(storage, None)
        else:
            self._without_data[storage] = contents

    def note_data(self, storages: Iterable[int]) -> None:
        for storage in storages:
            self._without_data.pop(storage, None)

    def with_contents(self, *contents: Contents) -> list[Allocation]:
        """Other than data."""
        storages = [storage for storage, held in list(self._without_data.items()) if held in contents]
        return list(filter(None, map(self.of, storages)))

    def holding(self, addresses: Sequence[int]) -> Iterator[Allocation]:
        ordered = sorted(addresses)
        for serial, (storage, start, size_bytes, dtype) in list(self._by_storage.values()) if ordered else ():
            index = bisect.bisect_left(ordered, start)
            if index < len(ordered) and ordered[index] < start + size_bytes:
                yield Allocation(serial, storage, start, size_bytes, dtype)
