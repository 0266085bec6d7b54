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
from ...probe.loops.iterators import length_of
from ...probe.loops.rewrite import DRAWS
from .stand_ins import plain
from .traits import is_instance

_MOST_WEIGHTS = 64  # a choice with weights, or without replacement, takes time for each option
# Each takes about a second.
_PYTHON_DRAWS, _NUMPY_DRAWS, _TORCH_DRAWS = 2_000_000, 300_000, 100_000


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
        is_torchs = name in ("rand", "randn", "randint") and self.function is getattr(torch, name)
        return _TORCH_DRAWS if is_torchs and "out" not in self.kwargs else 0

    def _is_quick_choice(self) -> bool:
        """Among numbers. For other options, see picks.py."""
        options: Any = next(iter(self.args), None)
        count = plain(options) if isinstance(options, int) else length_of(options)
        are_numbers = _is_plain(options) or (is_instance(options, "numpy", "ndarray") and options.dtype.kind in "iuf")
        is_even = len(self.args) <= 2 and set(self.kwargs) <= {"size"}
        return are_numbers and count is not None and (is_even or count <= _MOST_WEIGHTS)

    @property
    def arguments(self) -> str:
        """The same for two calls that draw alike."""
        return repr([each if _is_plain(each) else id(each) for each in (*self.args, *self.kwargs.values())])

    def ahead(self) -> Callable[[], Any]:
        """Gives what this call would, again and again, on the CPU. The job's generator stays as it is."""
        args, kwargs = map(plain, self.args), {name: plain(value) for name, value in self.kwargs.items()}
        if self.function is getattr(torch, self.function.__name__, None):
            generator = torch.Generator()
            if (own := kwargs.get("generator") or torch.default_generator).device.type == "cpu":
                generator.set_state(own.get_state())
            return functools.partial(self.function, *args, **kwargs | {"generator": generator, "device": "cpu"})
        function = getattr(copy.deepcopy(self.function.__self__), self.function.__name__)  # type: ignore[attr-defined]
        return functools.partial(function, *args, **kwargs)

    def farthest(self, sign: int, count: int, kept: int) -> list[Any]:
        """The highest of so many draws, or with a negative sign the lowest. The farthest comes first."""
        draw, found = self.ahead(), list[tuple[float, int, Any]]()
        options = self.args[0] if self.function.__name__ == "choice" else ()
        are_few = 0 < (length_of(options) or 0) <= _MOST_WEIGHTS and all(isinstance(x, numbers.Real) for x in options)
        edge = max(sign * option for option in options) if are_few else math.inf
        with private_torch.no_torch_function():
            for number in range(count):
                far = reach(result := draw(), sign)
                if len(found) < kept:
                    heapq.heappush(found, (far, number, result))
                elif far > found[0][0]:
                    heapq.heapreplace(found, (far, number, result))
                if len(found) == kept and found[0][0] == edge:
                    break
        return [result for _, _, result in sorted(found, reverse=True)]

    def giving(self, number: float) -> Any:
        """A result whose first number is this one."""
        with private_torch.no_torch_function(), torch.no_grad():
            result = self.ahead()()
            if not (isinstance(result, Tensor) or is_instance(result, "numpy", "ndarray")):
                return type(result)(number)
            result.reshape(-1)[0] = number
        return result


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


def in_place_of(result: Any, value: Any) -> Any:
    """A tensor keeps its device."""
    if isinstance(result, Tensor):
        with torch.no_grad():
            return result.copy_(value)
    return copy.copy(value)
