"""Tells what kind of thing a value is, quickly, without running any of the job's code and without keeping it alive."""

import itertools
import weakref
from collections import UserDict, deque
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ... import private_torch
from ...operators import host
from ...operators.skipping.placeholders import Unknowns
from ...probe.tracking.tensor_origins import is_plain
from .expressions import Description

_OTHER = ("other",)
_ITEMS_TO_TRY = 6
_MAX_DEPTH = 3
_MAX_CHECKED_ELEMENTS = 1 << 18
_WHOLE_KINDS = ((torch.optim.Optimizer, "optimizer"), (DataLoader, "loader"))


class Describer:
    def __init__(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self._births: dict[int, tuple[Any, int]] = {}  # by id, which a successor overwrites

    def describe(self, value: Any, number: int, container: str = "", depth: int = _MAX_DEPTH) -> Description:
        kind = type(value)
        if issubclass(kind, Tensor):
            with private_torch.no_torch_function():
                traits = str(value.device), str(value.dtype)[6:], value.dim(), value.requires_grad
            return ("tensor", *traits, container, None, self._birth(value, number))
        if issubclass(kind, nn.Module):
            device, dtype, is_learnt = _weights_of(value)
            is_frozen = not is_learnt or not vars(value).get("training", True)
            return ("module", device, dtype, 0, False, container, None, self._birth(value, number), is_frozen)
        if issubclass(kind, (list, tuple, deque, dict, UserDict)):
            return self._describe_items(value, number, container, depth) if depth else _OTHER
        if kind.__name__ == "ndarray":
            return ("array", "", value.dtype.name, value.ndim, False, container, None, self._birth(value, number))
        if kind.__module__ == "numpy" and kind.__name__.startswith(("float", "int")):
            return ("array", "", kind.__name__, 0, False, container)
        if container:
            return _OTHER
        if kind is torch.device:
            return ("device", str(value))
        if kind is torch.Generator:
            return ("generator", str(value.device))
        for base, name in _WHOLE_KINDS:
            if issubclass(kind, base):
                return (name, "", "", 0, False, "", None, self._birth(value, number))
        return _OTHER

    def _describe_items(self, value: Any, number: int, container: str, depth: int) -> Description:
        if issubclass(type(value), (dict, UserDict)):
            name = "dict"
            items: Any = dict.values(value if issubclass(type(value), dict) else vars(value).get("data", {}))
        else:
            base: Any = next(base for base in (list, tuple, deque) if issubclass(type(value), base))
            name, items = "tuple" if base is tuple else "list", base.__iter__(value)
        for item in list(itertools.islice(items, _ITEMS_TO_TRY)):
            if type(item) not in (int, float, str):
                description = self.describe(item, number, container or name, depth - 1)
                if description is not _OTHER:
                    return description
        return _OTHER

    def _birth(self, value: Any, number: int) -> int:
        known = self._births.get(id(value))
        if known is not None and known[0]() is value:
            return known[1]
        if not issubclass(type(value), nn.Parameter):  # torch refuses to swap a parameter that has a weak reference
            self._births[id(value)] = weakref.ref(value), number
        return number

    def numbers_in(self, value: Any) -> str:
        """Of a large tensor, those that it starts with."""
        with private_torch.no_torch_function():
            if not is_plain(value) or value.is_complex() or value.is_quantized or value.is_meta or not value.numel():
                return ""
            if (value.is_cuda and private_torch.is_in_bad_fork()) or self._unknowns.get(value):
                return ""
            with host.plain_dispatch():
                values = host.lower(value)
                while values.numel() > _MAX_CHECKED_ELEMENTS:
                    longest = max(range(values.dim()), key=values.size)
                    values = values.narrow(longest, 0, values.size(longest) // 2)
                values = values.double()
                if values.frac().any():
                    return "fractions"
                return "whole" if (values * (values - 1)).any() else "binary"


def _weights_of(module: nn.Module) -> tuple[str, str, bool]:
    """The device, the dtype and `requires_grad` of the first weight, looked for among the first few layers."""
    modules = [module]
    for each in modules:
        own = vars(each)
        for weight in (*own.get("_parameters", {}).values(), *own.get("_buffers", {}).values()):
            if weight is not None:
                with private_torch.no_torch_function():
                    return str(weight.device), str(weight.dtype)[6:], weight.requires_grad
        if len(modules) < 32:
            modules += [child for child in own.get("_modules", {}).values() if child is not None]
    return "", "", True
