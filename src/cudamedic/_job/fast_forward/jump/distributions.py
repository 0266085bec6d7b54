"""Works out what a uniform, normal or Bernoulli draw gives, so that its rarest values need not be drawn."""

import itertools
import math
import numbers
import random
import statistics
import sys
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch

from ... import private_torch
from ...operators import host
from .generators import RandomCall
from .stand_ins import plain

_INTEGERS = "randint", "randrange", "integers", "choice", "random"  # the last is torch's `random_`
_FRACTIONS = "rand", "random", "random_sample"
_STANDARD_NORMALS = "randn", "standard_normal"
_NORMALS = "gauss", "normalvariate", "normal"
_PLAIN_OPTIONS = {"size", "dtype", "device", "generator", "endpoint"}
_KEYWORDS = {"low": 0, "high": 1, "loc": 0, "scale": 1, "mean": 0, "std": 1, "p": 0}  # with their positions


class Stretch(NamedTuple):
    """The values between two thresholds."""

    chance: float
    value: float  # one of them
    low: float
    high: float


class Uniform(NamedTuple):
    """Over evenly spaced values."""

    lowest: float
    spacing: float
    size: int

    @property
    def is_whole(self) -> bool:
        return type(self.lowest) is type(self.spacing) is int

    def value(self, rank: int) -> float:
        return self.lowest + rank * self.spacing

    def reached(self, sign: int, chance: float) -> float:
        """The farthest value in that direction that one draw reaches or passes with at least that chance."""
        rank = min(max(math.ceil(chance * self.size), 1), self.size) - 1
        return self.value(self.size - 1 - rank if sign > 0 else rank)

    def stretches(self, thresholds: Collection[float]) -> Iterator[Stretch]:
        """An integer that is itself a threshold makes a stretch."""
        lowest, end, is_whole = self.lowest, self.value(self.size), self.is_whole
        if is_whole:
            ranks = [(each - lowest) / self.spacing for each in thresholds]
            thresholds = {self.value(rank) for each in ranks for rank in (math.ceil(each), math.floor(each) + 1)}
        inner = sorted(each for each in thresholds if lowest < each < end)
        for low, high in itertools.pairwise([lowest, *inner, end] if inner else []):
            yield Stretch((high - low) / (end - lowest), low if is_whole else (low + high) / 2, low, high)


class Normal(NamedTuple):
    mean: float
    deviation: float

    def reached(self, sign: int, chance: float) -> float:
        return self.mean - sign * abs(self.deviation) * statistics.NormalDist().inv_cdf(min(chance, 0.999))

    def stretches(self, thresholds: Collection[float]) -> Iterator[Stretch]:
        """Its extremes stand for the two that have no end."""
        below = statistics.NormalDist(self.mean, abs(self.deviation)).cdf
        for low, high in itertools.pairwise(sorted(thresholds) if self.deviation else []):
            yield Stretch(below(high) - below(low), (low + high) / 2, low, high)


class Bernoulli(NamedTuple):
    chance_of_one: float

    def reached(self, sign: int, chance: float) -> float:
        return int(self.chance_of_one >= chance if sign > 0 else 1 - self.chance_of_one < chance)

    def stretches(self, _thresholds: Collection[float]) -> Iterator[Stretch]:
        return iter(())


Distribution = Uniform | Normal | Bernoulli


def distribution_of(call: RandomCall, result: Any) -> Distribution | None:
    """Of its first number. None if it is another, or has arguments that are not known here."""
    name = call.function.__name__.removesuffix("_")
    if name in _FRACTIONS and call.function.__name__ != "random_":
        return _between(0, 1, result)
    if name in _STANDARD_NORMALS:
        return Normal(0, 1)
    if (given := _parameters(call, result)) is None:
        return None
    if name in _NORMALS:
        return Normal(given.get(0, 0), given.get(1, 1))
    if name == "bernoulli":
        return Bernoulli(given.get(1, given.get(0, 0.5)))
    if name == "uniform":
        return _between(given.get(0, 0), given.get(1, 1), result)
    if name not in _INTEGERS or not given:
        return None
    values = range(*(int(given[position]) for position in sorted(given)))
    is_closed = call.kwargs.get("endpoint") or (name == "randint" and _is_pythons(call))
    size = -((values.start - values.stop) // values.step) + bool(is_closed)  # `len` stops at 63 bits
    return Uniform(min(values.start, values.start + (size - 1) * values.step), abs(values.step), size)


def _parameters(call: RandomCall, result: Any) -> dict[int, Any] | None:
    """By their positions. NumPy and torch take the size after them."""
    args = call.args
    if isinstance(result, torch.Tensor):
        count = len(args) - (bool(args) and isinstance(args[-1], (tuple, list)))
    else:
        count = {"choice": 1, "randrange": 3}.get(call.function.__name__, 2)
    if len(args) > count + (not _is_pythons(call)) or not set(call.kwargs) <= {*_PLAIN_OPTIONS, *_KEYWORDS}:
        return None
    given = dict(enumerate(args[:count])) | {
        at: call.kwargs[key] for key, at in _KEYWORDS.items() if key in call.kwargs
    }
    if isinstance(result, torch.Tensor):
        given = {position: _first_number(each) for position, each in given.items()}
    elif "p" in call.kwargs:
        return None
    are_numbers = all(isinstance(each, numbers.Real) for each in given.values())
    return {position: plain(each) for position, each in given.items()} if are_numbers else None


def _first_number(parameter: Any) -> Any:
    if not isinstance(parameter, torch.Tensor):
        return parameter
    with private_torch.no_torch_function(), host.plain_dispatch():
        return host.lower(parameter)[(0,) * parameter.dim()].item()


def is_alike_throughout(call: RandomCall) -> bool:
    """Whether all of its numbers have one distribution."""
    with private_torch.no_torch_function(), host.plain_dispatch():
        return all(bool(each.min() == each.max()) for each in map(host.lower, call.parameters))


def _is_pythons(call: RandomCall) -> bool:
    return isinstance(getattr(call.function, "__self__", None), random.Random)


def _between(low: float, high: float, result: Any) -> Uniform:
    """A generator fills a fraction's bits, so it gives exactly 0 once in 16 million draws of float32."""
    library = torch if isinstance(result, torch.Tensor) else sys.modules.get("numpy")
    epsilon = library.finfo(result.dtype).eps if library and hasattr(result, "dtype") else sys.float_info.epsilon
    size = max(int(2 / float(epsilon) * abs(high - low) / (max(abs(low), abs(high)) or 1)), 1)  # none rounds to `high`
    return Uniform(min(low, high), abs(high - low) / size, size)
