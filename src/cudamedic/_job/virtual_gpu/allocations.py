"""Where each GPU storage lies, so that a bare pointer can be traced to it. No reference to a storage is held.

An entry outlives its storage, until another one takes the same id. Marking a dead storage does no harm.
"""

import bisect
import enum
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..private_torch import storage_id


class Contents(enum.Enum):
    NOTHING = enum.auto()  # as `empty` left it
    CONSTANT = enum.auto()  # as `zeros` or `full` left it
    DATA = enum.auto()


@dataclass(slots=True)
class Allocation:
    storage: int
    serial: int
    start: int
    size_bytes: int
    holds_floats: bool
    contents: Contents


class Allocations:
    def __init__(self) -> None:
        self.by_storage: dict[int, Allocation] = {}
        self.serials = itertools.count()

    def note_made(self, tensor: Tensor, contents: Contents) -> None:
        storage = storage_id(tensor)
        self.by_storage[storage] = Allocation(
            storage, next(self.serials), tensor.data_ptr(), tensor.nbytes, tensor.is_floating_point(), contents
        )

    def note_written(self, tensor: Tensor, contents: Contents) -> None:
        if (allocation := self.by_storage.get(storage_id(tensor))) is None:
            return
        if tensor.nbytes > allocation.size_bytes and tensor.is_contiguous():  # an `out=` that was resized
            allocation.start, allocation.size_bytes = tensor.data_ptr(), tensor.nbytes
        allocation.contents = contents

    def holding(self, addresses: Sequence[int]) -> Iterator[Allocation]:
        ordered = sorted(addresses)
        for allocation in list(self.by_storage.values()) if ordered else ():
            index = bisect.bisect_left(ordered, allocation.start)
            if index < len(ordered) and ordered[index] < allocation.start + allocation.size_bytes:
                yield allocation
