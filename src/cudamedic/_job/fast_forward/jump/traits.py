"""Says in what the items of a collection differ, as far as a job could care: shapes, types, labels, names.

An item can stand for another if it has all of its traits. So few of a million transitions need be met, but each of a
thousand file names. What cannot be looked into is a trait by itself.
"""

import math
import sys
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from ... import private_torch
from ...operators import host
from ...operators.skipping.placeholders import is_integral
from ...probe.tracking.tensor_origins import is_plain

Path = tuple[Hashable, ...]  # to a field of an item
Trait = tuple[Path, Any]

SEQUENCES = (list, tuple, deque)

_MAX_DEPTH = 4
MAX_FIELDS = 16  # a longer sequence is a row of like values
_MAX_CLASSES = 1024  # more integers than this are ids or offsets, of which the lowest and the highest matter
_MAX_ELEMENTS = 1 << 20


def is_instance(value: Any, library: str, *names: str) -> bool:
    """The library may not have been imported."""
    return issubclass(type(value), tuple(getattr(sys.modules.get(library), name, ()) for name in names))


def is_readable(collection: Any) -> bool:
    """Whether all of its items can be looked at, with no code of the job's and no file."""
    is_builtin = issubclass(type(collection), (*SEQUENCES, dict))
    is_array = is_instance(collection, "numpy", "ndarray")
    return is_builtin or is_array or is_instance(collection, "pandas", "DataFrame", "Series")


def builtin_items(collection: Any) -> Any:
    if issubclass(type(collection), dict):
        return dict.values(collection)
    return next(kind for kind in SEQUENCES if issubclass(type(collection), kind)).__iter__(collection)


def of_items(collection: Any) -> set[Trait]:
    """Of a collection that is readable."""
    columns: Iterable[tuple[Path, list[Any]]]
    if is_instance(collection, "pandas", "DataFrame"):
        columns = (((name,), column.tolist()) for name, column in collection.items() if column.dtype.kind not in "mM")
    elif issubclass(type(collection), (*SEQUENCES, dict)):
        columns = [((), list(builtin_items(collection)))]
    else:
        columns = [((), collection.tolist())]
    with private_torch.no_torch_function(), host.plain_dispatch():
        return {trait for path, values in columns for trait in _of_values(values, path)}


def rows_of(collection: Any) -> list[list[Any]]:
    """Its items that are long lists."""
    items = builtin_items(collection) if issubclass(type(collection), (*SEQUENCES, dict)) else ()
    return [item for item in items if type(item) is list and len(item) > MAX_FIELDS]


def within_rows(traits: set[Trait]) -> set[Trait]:
    """From those of a collection, those of the items of its rows."""
    return {(path[1:], value) for path, value in traits if path[:1] == (None,)}


def _of_values(values: Sequence[Any], path: Path) -> Iterator[Trait]:
    """Field by field, so that a new mix of known values is nothing new."""
    fields: dict[Path, list[Any]] = defaultdict(list)
    integers = set()
    for each in values:
        value = each if type(each) in (int, float, str) or not is_instance(each, "numpy", "generic") else each.item()
        kind = type(value)
        if kind is int or (kind is float and value.is_integer()):
            integers.add(value)
        elif kind is float:
            yield path, ("float", value < 0, value > 1) if math.isfinite(value) else str(value)
        elif kind in (str, bytes, bool) or value is None:
            yield path, value
        elif len(path) < _MAX_DEPTH and (parts := _parts_of(value)) is not None:
            yield path, (kind, len(parts))
            for name, part in parts:
                fields[(*path, name)].append(part)
        else:
            yield from ((path, trait) for trait in _of_array(value) or [("object", id(value))])
    yield from ((path, each) for each in ({min(integers), max(integers)} if len(integers) > _MAX_CLASSES else integers))
    for field, parts_of_field in fields.items():
        yield from _of_values(parts_of_field, field)


def _parts_of(value: Any) -> list[tuple[Any, Any]] | None:
    if issubclass(type(value), dict):
        return [(key if type(key) is str else None, part) for key, part in dict.items(value)]
    if issubclass(type(value), SEQUENCES):
        parts = list(builtin_items(value))
        return [(position if len(parts) <= MAX_FIELDS else None, part) for position, part in enumerate(parts)]
    return (
        list(vars(value).items())
        if "__dataclass_fields__" in vars(type(value)) and hasattr(value, "__dict__")
        else None
    )


def _of_array(value: Any) -> list[Hashable]:
    """Nothing if it is no array, or its values cannot be read cheaply."""
    if issubclass(type(value), Tensor) and is_plain(value):
        if not value.is_cpu:
            return [(value.shape, value.dtype, value.device)] if value.is_floating_point() else []
        size, has_integers = value.numel(), is_integral(value)
    elif type(value) is getattr(sys.modules.get("numpy"), "ndarray", None) and value.dtype.kind in "biuf":
        size, has_integers = value.size, value.dtype.kind != "f"
    else:
        return []
    outline = value.shape, value.dtype
    if not 0 < size <= _MAX_ELEMENTS:
        return [] if size else [outline]
    try:
        low, high = value.min().item(), value.max().item()
    except RuntimeError:  # torch has no `min` for uint16, or for complex numbers
        return []
    if has_integers:
        return [outline, ("lowest", low), ("highest", high)]
    return [outline, ("finite", math.isfinite(low) and math.isfinite(high))]
