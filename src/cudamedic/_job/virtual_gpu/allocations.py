"""Where each GPU storage lies, so that a bare pointer can be traced to it. No reference to a storage is held.

An entry outlives its storage, until another one takes the same id. Marking a dead storage does no harm.
"""

import bisect
import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from ..private_torch import storage_id


class Contents(enum.Enum):
    NOTHING = enum.auto()  # as `empty` left it
    CONSTANT = enum.auto()  # as `zeros` or `full` left it
    DATA = enum.auto()


class Allocation(NamedTuple):
    storage: int
    serial: int
    start: int
    size_bytes: int
    holds_floats: bool


class Allocations:
    def __init__(self) -> None:
        # Bare tuples with the fields of `Allocation`: every operator adds some, and few jobs ever read one.
        self._by_storage: dict[int, tuple[int, int, int, int, bool]] = {}
        self._without_data: dict[int, Contents] = {}
        self.serials = itertools.count()

    def of(self, storage: int) -> Allocation | None:
        return Allocation(*self._by_storage[storage]) if storage in self._by_storage else None

    def has_data(self, allocation: Allocation) -> bool:
        return allocation.storage not in self._without_data

    def note_results(self, fresh: list[Tensor]) -> None:
        for tensor in fresh:
            storage = storage_id(tensor)
            is_float = tensor.is_floating_point()
            self._by_storage[storage] = storage, next(self.serials), tensor.data_ptr(), tensor.nbytes, is_float
            self._without_data.pop(storage, None)

    def note_empty(self, tensor: Tensor) -> None:
        self.note_results([tensor])
        self._without_data[storage_id(tensor)] = Contents.NOTHING

    def note_written(self, tensor: Tensor, contents: Contents) -> None:
        if (fields := self._by_storage.get(storage_id(tensor))) is None:
            return
        storage, serial, _, size_bytes, holds_floats = fields
        if tensor.nbytes > size_bytes and tensor.is_contiguous():  # an `out=` that was resized
            self._by_storage[storage] = storage, serial, tensor.data_ptr(), tensor.nbytes, holds_floats
        if contents is Contents.DATA:
            self._without_data.pop(storage, None)
        else:
            self._without_data[storage] = contents

    def note_data(self, storages: Iterable[int]) -> None:
        for storage in filter(self._without_data.__contains__, storages):
            self._without_data.pop(storage, None)

    def with_contents(self, *contents: Contents) -> list[Allocation]:
        """Other than data."""
        storages = [storage for storage, held in list(self._without_data.items()) if held in contents]
        return [Allocation(*self._by_storage[storage]) for storage in storages]

    def holding(self, addresses: Sequence[int]) -> Iterator[Allocation]:
        ordered = sorted(addresses)
        for fields in list(self._by_storage.values()) if ordered else ():
            _, _, start, size_bytes, _ = fields
            index = bisect.bisect_left(ordered, start)
            if index < len(ordered) and ordered[index] < start + size_bytes:
                yield Allocation(*fields)
