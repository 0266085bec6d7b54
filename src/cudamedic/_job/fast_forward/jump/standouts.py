"""Tells which rows of an array of numbers stand out, as a bad label, a nan or the longest length does.

Any other row can stand for the rest. Whole numbers of any type may be labels or sizes, so their extremes count.
"""

import array
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ... import private_torch
from ...operators import host
from .holdings import SMALL
from .levels import can_be_read
from .traits import is_instance

_MAX_ROWS = 1 << 24  # more are tokens: see rare_values.py
_MAX_BYTES = 1 << 33
_MAX_COLUMNS = 64  # of a table. A wider row, such as an image, goes by its lowest and its highest number.
_MAX_CELLS = 1 << 25
_COMMON_SHARE = 1 / 8  # what so many rows have is met in any case
_ROWS_TO_KEEP = 4096  # of those that stand out in one way
_OUTLIER = 16  # times the size of all but a thousandth


def holds_numbers(source: Any) -> bool:
    """In rows that are many, and not too many to read."""
    shape: tuple[int, ...]
    if issubclass(type(source), Tensor):
        with private_torch.no_torch_function():
            is_data = not (source.requires_grad or source.is_complex()) and can_be_read(source)
            shape, size_bytes = (source.shape, source.nbytes) if is_data else ((), 0)
    elif is_instance(source, "numpy", "ndarray") and source.dtype.kind in "biuf":
        shape, size_bytes = source.shape, source.nbytes
    elif type(source) is array.array and source.typecode not in "uw":
        shape, size_bytes = (len(source),), len(source) * source.itemsize
    else:
        return False
    return SMALL < next(iter(shape), 0) <= _MAX_ROWS and 0 < size_bytes <= _MAX_BYTES


def standouts_of(source: Any) -> list[set[int]]:
    """For each way to stand out, the positions of some rows that do."""
    with private_torch.no_torch_function(), host.plain_dispatch():
        found = (mask.nonzero().reshape(-1) for mask in _masks_of(source))
        rare = (rows for rows in found if 0 < len(rows) < _COMMON_SHARE * len(source))
        return [set(rows[:: 1 + len(rows) // _ROWS_TO_KEEP].tolist()) for rows in rare]


def _masks_of(source: Any) -> Iterator[Tensor]:
    if type(source) is array.array:
        source = torch.tensor(source.tolist(), dtype=torch.float64, device="cpu")
    rows = host.lower(source).detach() if isinstance(source, Tensor) else source
    width = math.prod(rows.shape[1:])
    if width == 1:
        yield from _in_sequence(_as_doubles(rows).reshape(-1))
    elif width <= _MAX_COLUMNS and width * len(rows) <= _MAX_CELLS:
        table = _as_doubles(rows).reshape(-1, width)
        yield ~table.any(1)
        yield from (mask for column in table.T for mask in _in_column(column, column))
    else:
        lowest, highest = _ends_of(rows)
        yield (lowest == 0) & (highest == 0)
        yield from _in_column(lowest, highest)


def _in_sequence(values: Tensor) -> Iterator[Tensor]:
    """Offsets go by their gaps too. Whole numbers that all differ are an order to take samples in."""
    gaps, is_whole = values.diff(), _is_whole(values)
    if is_whole and bool((gaps >= 0).all()) and bool(gaps.median()):
        yield from _in_column(*[torch.cat([gaps, gaps[-1:]])] * 2)
    if not is_whole or len(values.unique()) < len(values):
        yield from _in_column(values, values)


def _in_column(lowest: Tensor, highest: Tensor) -> Iterator[Tensor]:
    yield ~(is_finite := lowest.isfinite() & highest.isfinite())
    if not bool(is_finite.any()):
        return
    if _is_whole(lowest[is_finite]) and _is_whole(highest[is_finite]):
        yield from (lowest == lowest[is_finite].min(), highest == highest[is_finite].max())
        return
    sizes = torch.maximum(-lowest, highest)
    usual = sizes[is_finite].kthvalue(math.ceil(0.999 * int(is_finite.sum()))).values
    yield from (lowest < 0, highest > 1, sizes > _OUTLIER * usual)


def _is_whole(values: Tensor) -> bool:
    return bool((values == values.round()).all())


def _ends_of(rows: Any) -> tuple[Tensor, Tensor]:
    """Each row's lowest and highest number, with no copy of the array."""
    axes = tuple(range(1, rows.ndim))
    if not isinstance(rows, Tensor):
        return _as_doubles(rows.min(axes)), _as_doubles(rows.max(axes))
    parts = (part.double() for part in rows.split(1 + _MAX_CELLS // 16 // rows[0].numel()))  # some types have no `amin`
    lowest, highest = zip(*((part.amin(axes), part.amax(axes)) for part in parts), strict=True)
    return torch.cat(lowest), torch.cat(highest)


def _as_doubles(values: Any) -> Tensor:
    return values.double() if isinstance(values, Tensor) else torch.from_numpy(values.astype("float64", subok=False))
