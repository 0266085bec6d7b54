"""Tells which collections may hold a job's data, and which of them a function has at hand."""

import contextlib
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from torch import nn
from torch.utils.data import TensorDataset

from ...probe import frames
from ...probe.loops.iterators import length_of
from . import traits

BUILTINS = (*traits.SEQUENCES, dict)
SMALL = 64  # items

_ATTRIBUTE_STEPS = 2


def may_hold_data(source: Any) -> bool:
    """For arrays of numbers, see standouts.py. A `__getitem__` of the user's is watched from within."""
    kind = type(source)
    if issubclass(kind, BUILTINS):
        return True
    if traits.is_instance(source, "numpy", "ndarray"):
        return source.ndim > 0 and source.dtype.kind in "OSUTV"
    code = getattr(getattr(kind, "__getitem__", None), "__code__", None)
    return bool(code and not frames.is_users[code.co_filename] and kind is not TensorDataset and length_of(source))


def held_by(frame: FrameType, variables: dict[str, Any]) -> Iterator[Any]:
    """The large ones among its variables and globals, and among those attributes of theirs that its code names."""
    names = _names_in(frame.f_code)
    values = [*variables.values(), *map(frame.f_globals.get, names)]
    for _ in range(_ATTRIBUTE_STEPS + 1):
        values, owners = [], values
        for each in owners:
            if issubclass(type(each), (type, ModuleType, nn.Module)):
                continue
            if may_hold_data(each) and (length_of(each) or 0) > SMALL:
                yield each
            with contextlib.suppress(AttributeError, TypeError):
                values += map(object.__getattribute__(each, "__dict__").get, names)


def _names_in(code: Any) -> set[str]:
    """With those of its comprehensions."""
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if type(each) is type(code)))
