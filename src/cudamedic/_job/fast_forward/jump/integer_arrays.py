"""Finds the arrays of integers from which a loop may draw its batches, and reads them in chunks."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._core import wording
from ...._core.import_hooks import when_imported
from ...._core.patching import Function, replace
from ...operators import host
from ...operators.skipping.placeholders import Unknowns, is_integral
from ...probe.loops.iterators import length_of
from ...probe.tracking.tensor_origins import is_plain
from .holdings import SMALL
from .traits import MAX_FIELDS, is_instance
from .variables import Variables

RELAYS_ERRORS = True  # see _core/patching.py

_CHUNK = 1 << 22  # elements
_ROWS_IN_A_CHUNK = 1024


class Integers(NamedTuple):
    name: str
    identity: object  # what tells it from others
    chunks: Callable[[], Iterator[Any]]  # of its elements in a row: torch's arrays, or NumPy's


class IntegerArrays:
    _unknowns: Unknowns

    def __init__(self) -> None:
        self._mapped: dict[tuple[str, int], tuple[Any, int]] = {}  # by file and offset: the type, and the length

    def install(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        when_imported("numpy", lambda numpy: replace(numpy.memmap, "__new__", self._note_map))

    def _note_map(self, make: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A job may map its file anew for each batch, as nanoGPT does, so that no variable holds it."""
        array = make(*args, **kwargs)
        if array.filename and array.dtype.kind in "iu":
            self._mapped[str(array.filename), array.offset] = array.dtype, array.size
        return array

    def found_in(self, snapshot: Variables) -> Iterator[Integers]:
        """A list of rows counts as one, since a row that has been met may have been cropped."""
        for name, array in snapshot.arrays:
            if (flat := self._flat(array)) is not None:
                address = flat.data_ptr() if isinstance(flat, Tensor) else array.ctypes.data
                yield Integers(name, (address, len(flat)), functools.partial(_chunks_of, flat))
        for rows, name in snapshot.filled.values():
            is_long = type(rows) is list and len(rows) > SMALL
            if is_long and any(self._flat(row) is not None and (length_of(row) or 0) > MAX_FIELDS for row in rows[:3]):
                yield Integers(name, id(rows), functools.partial(self._joined, rows))
        for (file, offset), (dtype, length) in self._mapped.copy().items():
            try:
                flat = sys.modules["numpy"].memmap(file, dtype, "r", offset, (length,))
            except (OSError, ValueError):  # the job has removed it, or cut it short
                del self._mapped[file, offset]
            else:
                yield Integers(wording.short_path(file), (file, offset, length), functools.partial(_chunks_of, flat))

    def _flat(self, array: Any) -> Any:
        """Its elements in a row, if they are known integers."""
        if isinstance(array, Tensor):
            is_readable = is_plain(array) and is_integral(array) and not array.is_meta
            return host.lower(array).reshape(-1) if is_readable and self._unknowns.get(array) is None else None
        if is_instance(array, "numpy", "ndarray"):
            return array.reshape(-1) if array.dtype.kind in "iu" and not getattr(array, "filename", None) else None
        are_integers = type(array) is list and all(type(each) is int and abs(each) < 1 << 63 for each in array)
        return torch.tensor(array, dtype=torch.int64, device="cpu") if are_integers else None

    def _joined(self, rows: list[Any]) -> Iterator[Tensor]:
        for start in range(0, len(rows), _ROWS_IN_A_CHUNK):
            flats = map(self._flat, rows[start : start + _ROWS_IN_A_CHUNK])
            if found := [as_tensor(flat) for flat in flats if flat is not None and len(flat)]:
                yield torch.cat(found)


def _chunks_of(flat: Any) -> Iterator[Any]:
    return (flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK))


def as_tensor(chunk: Any) -> Tensor:
    return chunk.long() if isinstance(chunk, Tensor) else torch.from_numpy(chunk.astype("int64"))
