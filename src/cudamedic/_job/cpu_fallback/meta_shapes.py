"""The shapes and types of an operator's results, found without computing them, by torch's `meta` kernels.

Those are slow, so each answer is kept. They word errors otherwise than real kernels do, and check fewer types, so they
are never the ones to refuse a call.
"""

import contextlib
import re
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..operators.host import CPU
from ..operators.intercept import Arguments, Keywords, Operator, map_values, tensors_in

_META = torch.device("meta")
_MAX_KEPT = 20_000
_ABOUT_TYPES = re.compile(r"dtype|scalar type|Input type|can't be cast|not implemented for '(Long|Int|Byte|Bool)'")


class Outline(NamedTuple):
    """One call, on `meta` tensors."""

    inputs: list[Tensor]
    result: Any

    def allocate(self, inputs: list[Tensor]) -> Any:
        """The result, in memory that is not touched."""
        own = {id(outlined): tensor for outlined, tensor in zip(self.inputs, inputs, strict=True)}

        def real(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            if (tensor := own.get(id(value))) is None:
                return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=CPU)
            return tensor if tensor.shape == value.shape else tensor.resize_(value.shape)

        return map_values(real, self.result)


def _signature(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_signature, value))
    # A learning rate differs from step to step, and changes no shape.
    return float if type(value) is float and abs(value) < 0.1 else (type(value), value)


def _outlined(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    return _META if isinstance(value, torch.device) else None if isinstance(value, torch.Generator) else value


def _call(operator: Operator, convert: Any, args: Arguments, kwargs: Keywords) -> Outline:
    args, kwargs = map_values(convert, args), {name: map_values(convert, value) for name, value in kwargs.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Outline(tensors_in((*args, *kwargs.values())), operator.overload(*args, **kwargs))


class Outlines:
    def __init__(self) -> None:
        self._kept: dict[Any, Outline | None] = {}
        self._accepted_types: set[Any] = set()

    def of(self, operator: Operator, args: Arguments, kwargs: Keywords) -> Outline | None:
        """None if the call is at fault, or if its values decide the shape."""
        key = operator, _signature(args), _signature(tuple(kwargs.items()))
        if key not in self._kept:
            if len(self._kept) > _MAX_KEPT:
                self._kept.clear()
            outline = None
            with contextlib.suppress(Exception):
                outline = _call(operator, _outlined, args, kwargs)
            self._kept[key] = outline
        return self._kept.get(key)

    def has_wrong_types(self, operator: Operator, args: Arguments, kwargs: Keywords, inputs: list[Tensor]) -> bool:
        """Whether the CPU's kernel objects to the types, when it is given one element of each tensor."""
        key = operator, *(tensor.dtype for tensor in inputs)
        # Private and backward kernels trust their callers, and might read past the end of so small a tensor.
        is_private = operator.name.startswith("_") and "softmax" not in operator.name
        if key in self._accepted_types or not inputs or is_private or "backward" in operator.name:
            return False

        def shrunk(value: Any) -> Any:
            return (
                torch.zeros((1,) * value.dim(), dtype=value.dtype, device=CPU) if isinstance(value, Tensor) else value
            )

        try:
            _call(operator, shrunk, args, kwargs)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            if _ABOUT_TYPES.search(str(error)):
                return True
        self._accepted_types.add(key)
        return False
