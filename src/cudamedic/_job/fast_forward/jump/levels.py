"""Reads a value of the user's as a few numbers, by which to tell whether it changes. It runs none of the job's code."""

import contextlib
import functools
import itertools
import math
import queue
import sys
from collections import deque
from collections.abc import Collection
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._core.source.buildups import Buildup
from ... import private_torch
from ...operators import host
from ...operators.skipping.placeholders import Unknowns
from ...probe.tracking.tensor_origins import is_plain
from .counters import TrackedFloat, TrackedInt
from .stand_ins import plain
from .thresholds import DrawnFloat, DrawnInt

NUMBERS = (int, float, TrackedInt, TrackedFloat, DrawnInt, DrawnFloat)
CONTAINERS = (list, dict, set, deque)
SMALL = 128  # elements
# A larger one is sampled evenly.
_MAX_ELEMENTS = 1 << 20
_MAX_ITEMS = 1 << 14
_LONGEST_FILE_NAME, _LONGEST_PATH = 255, 4096
_CEILINGS = {"int8": 2**7, "uint8": 2**8, "int16": 2**15, "uint16": 2**16, "int32": 2**31, "uint32": 2**32}


class Knob(NamedTuple):
    """A number of the user's. For a small array of floats, its first."""

    value: float
    name: str
    epsilon: float = sys.float_info.epsilon


class Level(NamedTuple):
    """A number of the user's, a length, or any other object's id. An item goes by its container's name."""

    value: float
    name: str
    buildup: Buildup
    has_room: bool = True  # a deque may be full
    is_of_fractions: bool = False  # it is read from an array of them
    limit: str = ""  # how it may fail just by moving on, whatever the source does with it
    ceiling: float = math.inf  # the most that an element can hold, if its type is narrow
    ceiling_of: str = "its type"
    is_setting: bool = False  # of a library's layer, as a dropout's `p` is
    is_date: bool = False  # and not the clock's
    aliases: Collection[str] = ()  # the job's other names for it, or for its container

    @property
    def names(self) -> frozenset[str]:
        return frozenset([self.name, *self.aliases])


class ContentsReader:
    _unknowns: Unknowns

    def install(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns

    def levels_of(self, value: Any, length: Level) -> list[Level]:
        """The lowest and the highest finite number in an array or a container, and how many are equal to each."""
        with private_torch.no_torch_function(), host.plain_dispatch():
            if (numbers := self._numbers_in(value)) is None:
                return []
            numbers = numbers[abs(numbers) < math.inf]
            ends = [numbers.min(), numbers.max()] if len(numbers) else []
            measures = [*map(float, ends), *(int((numbers == end).sum()) for end in ends)]
            has_fractions = bool((numbers % 1).any())
        level = Level(0, length.name, Buildup.OF_CONTENTS, is_of_fractions=has_fractions, aliases=length.aliases)
        return [
            level._replace(value=each, ceiling=length.ceiling if at < 2 else math.inf)
            for at, each in enumerate(measures)
        ]

    def knobs_in(self, arrays: dict[int, tuple[Any, str]]) -> dict[int, Knob]:
        """A placeholder is none, though it may move as evenly."""
        known = ((path, each) for path, each in arrays.items() if not self.is_skipped(each[0]))
        return {path: knob for path, each in known if (knob := _knob_in(*each))}

    def copy_of_scalar(self, tensor: Tensor) -> Tensor | None:
        """On the host, if it has one element, and that is known."""
        with private_torch.no_torch_function(), host.plain_dispatch():
            is_known = tensor.numel() == 1 and can_be_read(tensor) and not self.is_skipped(tensor)
            return host.lower(tensor).detach().clone() if is_known else None

    def is_skipped(self, value: Any) -> bool:
        return issubclass(type(value), Tensor) and can_be_read(value) and self._unknowns.get(value) is not None

    def _numbers_in(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            is_known = can_be_read(value) and not value.is_complex() and not self.is_skipped(value)
            return (
                host.lower(value).detach().reshape(-1)[:: 1 + value.numel() // _MAX_ELEMENTS].double()
                if is_known
                else None
            )
        if _is_array(value):
            return value.flat[:: 1 + value.size // _MAX_ELEMENTS].astype(float) if value.dtype.kind in "biuf" else None
        if not isinstance(value, (list, dict, deque)):
            return None
        items = dict.values(value) if isinstance(value, dict) else _kind_of(value).__iter__(value)
        sample = list(itertools.islice(items, 0, None, 1 + length_of(value) // _MAX_ITEMS))
        numbers = [
            float(plain(each))
            for each in sample
            if type(each) is bool or (_is_number(each) and abs(plain(each)) < 1e300)
        ]
        return torch.tensor(numbers, dtype=torch.float64, device="cpu")


def level_of(value: Any, name: str) -> Level:
    kind = type(value)
    if kind is str:  # its length is built up as a number is
        may_be_path = len(value) < _LONGEST_PATH and value.isprintable()
        ceiling = _LONGEST_FILE_NAME if may_be_path else math.inf
        return Level(len(value), name, Buildup.OF_NUMBER, ceiling=ceiling, ceiling_of="a file's name")
    if kind in NUMBERS:
        return Level(plain(value), name, Buildup.OF_NUMBER)
    if _is_number(value):
        return Level(value.item(), name, Buildup.OF_NUMBER, ceiling=_ceiling_of(value.dtype))
    if kind is Fraction or kind is Decimal:
        with contextlib.suppress(OverflowError, ValueError):
            return Level(float(value), name, Buildup.OF_NUMBER)
    if kind in (date, datetime) and abs(value.toordinal() - date.today().toordinal()) > 1:
        return Level(value.toordinal(), name, Buildup.OF_NUMBER, is_date=True)
    if issubclass(kind, CONTAINERS):
        length = length_of(value)
        return Level(length, name, Buildup.OF_CONTAINER, not issubclass(kind, deque) or length != value.maxlen)
    if issubclass(kind, queue.Queue) and isinstance(items := vars(value).get("queue"), CONTAINERS):
        return Level(len(items), name, Buildup.OF_CONTAINER, limit=f"`{name}` may fill up" if value.maxsize > 0 else "")
    if kind is Tensor or _is_array(value):
        with private_torch.no_torch_function():
            size = value.numel() if kind is Tensor else value.size
            return Level(size, name, Buildup.OF_ARRAY, ceiling=_ceiling_of(value.dtype))
    return Level(id(value), name, Buildup.OF_NESTING)


@functools.cache
def _ceiling_of(dtype: Any) -> float:
    return _CEILINGS.get(str(dtype).removeprefix("torch."), math.inf)


def _knob_in(array: Any, name: str) -> Knob | None:
    if type(array) is Tensor:
        if not (array.is_floating_point() and not array.requires_grad and can_be_read(array)):
            return None
        with private_torch.no_torch_function(), host.plain_dispatch():
            is_small, epsilon = 0 < array.numel() <= SMALL, torch.finfo(array.dtype).eps
            return Knob(float(host.lower(array)[(0,) * array.dim()]), name, epsilon) if is_small else None
    if _is_array(array) and array.dtype.kind == "f" and 0 < array.size <= SMALL:
        return Knob(float(array.flat[0]), name, float(sys.modules["numpy"].finfo(array.dtype).eps))
    return None


def can_be_read(tensor: Tensor) -> bool:
    return is_plain(tensor) and not tensor.is_meta and bool(tensor.untyped_storage().nbytes())


def length_of(container: Any) -> int:
    return _kind_of(container).__len__(container)


def _kind_of(container: Any) -> Any:
    return next(kind for kind in CONTAINERS if isinstance(container, kind))


def _is_number(value: Any) -> bool:
    kind = type(value)
    return kind in NUMBERS or (kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint", "float")))


def _is_array(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
