"""Knows the random functions of Python, NumPy and torch, and draws from a copy of a generator ahead of the job."""

import copy
import functools
import heapq
import math
import numbers
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._core.patching import Function
from ... import private_torch
from ...operators import host
from ...probe.loops.iterators import length_of
from ...probe.loops.pick_hooks import DRAWS
from . import torch_draws
from .stand_ins import plain
from .traits import is_instance

_MOST_WEIGHTS = 64  # a choice with weights, or without replacement, takes time for each option
# Each takes about a second.
_PYTHON_DRAWS, _NUMPY_DRAWS, _TORCH_NUMBERS = 2_000_000, 300_000, 20_000_000
_NUMBERS_IN_A_CALL = 256  # that take as long to draw as the call itself does
_NUMBERS_AT_ONCE = 1 << 20


class RandomCall(NamedTuple):
    """Of a function that does nothing but draw."""

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def affordable_draws(self) -> int:
        """None at all, if it is no such function."""
        name, generator = getattr(self.function, "__name__", ""), getattr(self.function, "__self__", None)
        if not DRAWS.fullmatch(name) and not (name == "choice" and self._is_quick_choice()):
            return 0
        if type(generator) is random.Random:
            return _PYTHON_DRAWS
        if is_instance(generator, "numpy.random", "Generator", "RandomState"):
            return _NUMPY_DRAWS
        return _TORCH_NUMBERS if self.is_torchs else 0

    def _is_quick_choice(self) -> bool:
        """Among numbers. For other options, see picks.py."""
        options: Any = next(iter(self.args), None)
        count = plain(options) if isinstance(options, int) else length_of(options)
        are_numbers = _is_plain(options) or (is_instance(options, "numpy", "ndarray") and options.dtype.kind in "iuf")
        is_even = len(self.args) <= 2 and set(self.kwargs) <= {"size"}
        return are_numbers and count is not None and (is_even or count <= _MOST_WEIGHTS)

    @property
    def is_torchs(self) -> bool:
        return torch_draws.is_repeatable(*self)

    @property
    def parameters(self) -> list[Tensor]:
        """The arguments that are tensors."""
        return torch_draws.parameters_of(self.args, self.kwargs)

    @property
    def arguments(self) -> str:
        """The same for two calls that draw alike."""
        return repr([*map(_mark_of, (*self.args, *self.kwargs.values()))])

    def per_second(self, size: int) -> float:
        """The calls that can be drawn ahead, if each gives so many numbers."""
        if self.is_torchs:
            return _TORCH_NUMBERS / size
        return self.affordable_draws / max(size / _NUMBERS_IN_A_CALL, 1)

    def _ahead(self) -> Callable[[], Any]:
        """Gives what Python's or NumPy's call would, again and again. The job's generator stays as it is."""
        args, kwargs = map(plain, self.args), {name: plain(value) for name, value in self.kwargs.items()}
        function = getattr(copy.deepcopy(self.function.__self__), self.function.__name__)  # type: ignore[attr-defined]
        return functools.partial(function, *args, **kwargs)

    def farthest(self, sign: int, count: int, kept: int) -> list[Any]:
        """The highest of so many draws, or with a negative sign the lowest. The farthest comes first."""
        if self.is_torchs:
            with private_torch.no_torch_function(), host.plain_dispatch():
                return _farthest_rows(torch_draws.ahead(*self), sign, count, kept)
        draw, found = self._ahead(), list[tuple[float, int, Any]]()
        options = self.args[0] if self.function.__name__ == "choice" else ()
        are_few = 0 < (length_of(options) or 0) <= _MOST_WEIGHTS and all(isinstance(x, numbers.Real) for x in options)
        edge = max(sign * option for option in options) if are_few else math.inf
        for number in range(count):
            far = reach(result := draw(), sign)
            if len(found) < kept:
                heapq.heappush(found, (far, number, result))
            elif far > found[0][0]:
                heapq.heapreplace(found, (far, number, result))
            if len(found) == kept and found[0][0] == edge:
                break
        return [result for _, _, result in sorted(found, reverse=True)]

    def giving(self, *values: float) -> Any:
        """A result whose first numbers are these."""
        with private_torch.no_torch_function(), host.plain_dispatch():
            result = torch_draws.ahead(*self)(1)[0] if self.is_torchs else self._ahead()()
            if not (isinstance(result, Tensor) or is_instance(result, "numpy", "ndarray")):
                return type(result)(*values)
            for position, value in enumerate(values):
                result.reshape(-1)[position] = value
        return result


def _farthest_rows(draw: Callable[[int], Tensor], sign: int, count: int, kept: int) -> list[Tensor]:
    found = draw(1)
    rows = max(_NUMBERS_AT_ONCE // found.numel(), 1)
    for done in range(1, max(count, 2), rows):
        found = torch.cat([found, draw(min(rows, count - done))])
        reaches = (found.reshape(len(found), -1).double() * sign).amax(1)
        found = found[reaches.topk(min(kept, len(found))).indices]
    return list(found)


def _mark_of(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        with private_torch.no_torch_function(), host.plain_dispatch():
            return tuple(argument.shape), host.lower(argument).sum(dtype=torch.float64).item()
    return argument if argument is None or _is_plain(argument) else id(argument)


def _is_plain(argument: Any) -> bool:
    is_short = isinstance(argument, (tuple, list)) and len(argument) <= _MOST_WEIGHTS
    return all(map(_is_plain, argument)) if is_short else isinstance(argument, (int, float, range))


def count_numbers(result: Any) -> int:
    """Of a result that is real numbers; otherwise 0."""
    if isinstance(result, (int, float)):
        return 1
    if type(result) is Tensor:
        return 0 if result.is_meta or result.is_complex() else result.numel()
    return result.size if is_instance(result, "numpy", "ndarray", "generic") and result.dtype.kind in "iuf" else 0


def reach(result: Any, sign: int) -> float:
    """How far it goes in that direction."""
    if isinstance(result, (int, float)):
        return sign * plain(result)
    return sign * (result.max() if sign > 0 else result.min()).item()


def first_of(result: Any) -> Any:
    return result if isinstance(result, (int, float)) else result.reshape(-1)[0]


def in_place_of(result: Any, value: Any) -> Any:
    """A tensor keeps its device."""
    if isinstance(result, Tensor):
        with torch.no_grad():
            return result.copy_(value)
    return copy.copy(value)
