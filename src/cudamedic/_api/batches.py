"""Counts the samples of a nested batch, and cuts it into pieces of the same form. It imports no torch.

What it cannot be sure to cut rightly, it refuses: a part that was passed whole by mistake would give wrong gradients.
"""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from .._core.errors import MisuseError

_PLAIN = (str, bytes, numbers.Number, type(None))
_ADVICE = "leave it out of the batch, or pass `range(samples)` as the batch and cut the data in your function"


def count_samples(batch: object, dim: int) -> int:
    lengths: dict[int, str] = {}

    def measure(column: Any, path: str) -> Any:
        if getattr(column, "grad_fn", None) is not None:
            raise MisuseError(
                f"`{path}` has a graph, which one piece's backward would free: compute it in your function"
            )
        lengths.setdefault(column.shape[_axis(column, dim)] if hasattr(column, "shape") else len(column), path)
        return column

    _rebuilt(batch, measure, "batch")
    if len(lengths) > 1:
        (first, first_path), (second, second_path), *_ = lengths.items()
        raise MisuseError(
            f"`{first_path}` has {first} samples but `{second_path}` has {second}: if one is not per sample, {_ADVICE}"
        )
    if not any(lengths):
        raise MisuseError("the batch has no samples")
    return next(iter(lengths))


def even_spans(samples: int, size: int) -> list[slice]:
    """The fewest pieces of at most `size`, the larger first. Even ones leave BatchNorm no lone last sample."""
    count = -(-samples // size)
    small, larger = divmod(samples, count)
    starts = [index * small + min(index, larger) for index in range(count + 1)]
    return [slice(starts[index], starts[index + 1]) for index in range(count)]


def cut(batch: Any, span: slice, dim: int) -> Any:
    def take(column: Any, _: str) -> Any:
        return column[(*[slice(None)] * _axis(column, dim), span)] if hasattr(column, "shape") else column[span]

    return _rebuilt(batch, take, "batch")


def _axis(array: Any, dim: int) -> int:
    return min(dim, len(array.shape) - 1)  # the labels of time-first sequences have only the samples' axis


def _rebuilt(value: Any, change: Callable[[Any, str], Any], path: str) -> Any:
    """A copy in which each column, which is an array or a list of plain values, is replaced by its `change`."""
    if hasattr(value, "shape"):
        return change(value, path) if len(value.shape) else value
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, item in value.items():
            mapping[key] = _rebuilt(item, change, f"{path}[{key!r}]")
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, _rebuilt(getattr(value, field.name), change, f"{path}.{field.name}"))
        return record
    if isinstance(value, list | tuple | range):
        is_named = hasattr(value, "_make")
        if value and not is_named and all(isinstance(item, _PLAIN) for item in value):
            return change(value, path)
        items = [_rebuilt(item, change, f"{path}[{index}]") for index, item in enumerate(value)]
        return value._make(items) if is_named else tuple(items) if isinstance(value, tuple) else items  # type: ignore[union-attr]
    raise MisuseError(f"`{path}` is of type {type(value).__name__}, which cannot be cut into pieces: {_ADVICE}")
