"""Learns with what the job compares a random number, as a hand-written weighted choice does with each running sum.

Between two thresholds any value stands for the others, so the job need meet only one of each stretch.
"""

import itertools
import math
import numbers
import operator
import sys
from collections.abc import Collection
from typing import Any

from .distributions import Distribution, Stretch
from .stand_ins import IntegerStandIn, Operation, StandIn, both_ways, plain
from .traits import is_instance

RELAYS_ERRORS = True  # see _core/patching.py

_ORDERS = {"less", "less_equal", "greater", "greater_equal"}  # among NumPy's functions
_LINEAR = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_MOST_GAPS = 8


class Thresholds:
    """Of one expression."""

    def __init__(self) -> None:
        self._found: set[float] = set()
        self._left: list[Stretch] | None = None

    def watching(self, value: float) -> Any:
        return _drawn(value, self._found, value, 1.0)

    def next_unmet(self, known: Distribution, met: Collection[float], rarest: float) -> Stretch | None:
        """The likeliest come first, and none whose chance is below `rarest`."""
        if self._left is None:
            unmet = (each for each in known.stretches(self._found) if not any(each.low <= x < each.high for x in met))
            self._left = sorted(each for each in unmet if each.chance >= rarest)
        return self._left.pop() if self._left else None


def _drawn(value: Any, found: set[float], draw: float, slope: float) -> Any:
    """`slope` says how it changes with the draw."""
    is_whole = type(value) is int or is_instance(value, "numpy", "int64")
    if not slope or not math.isfinite(slope) or not (is_whole or isinstance(value, float)):
        return value
    number: Any = DrawnInt(value) if is_whole else DrawnFloat(value)
    number.plain, number.found, number.draw, number.slope = value, found, draw, slope
    return number


def _is_constant(value: Any) -> bool:
    """A counter keeps its own track."""
    return type(value) in (int, float) or is_instance(value, "numpy", "integer", "floating")


def _calculate(operation: Operation, left: Any, right: Any) -> Any:
    number, other = (left, right) if isinstance(left, _Drawn) else (right, left)
    value = operation(plain(left), right) if number is left else operation(left, plain(right))
    if number is right and operation in _DIVISIONS:
        number.note(0)
        return value
    if not (_is_constant(other) and vars(number)) or operation is operator.floordiv:
        return value
    if operation is operator.mod:
        number.note(plain(number) - value)
    if operation in (operator.add, operator.sub, operator.mod):
        factor = -1.0 if operation is operator.sub and number is right else 1.0
    else:
        factor = operation(1.0, float(other) or math.nan)
    return _drawn(value, number.found, number.draw, number.slope * factor)


def _comparison(test: Operation) -> Operation:
    def compare(self: Any, other: Any) -> Any:
        self.note(other)
        return test(plain(self), other)

    return compare


class _Drawn(StandIn):
    found: set[float]
    draw: float
    slope: float

    __add__, __radd__ = both_ways(_calculate, operator.add)
    __sub__, __rsub__ = both_ways(_calculate, operator.sub)
    __mul__, __rmul__ = both_ways(_calculate, operator.mul)
    __truediv__, __rtruediv__ = both_ways(_calculate, operator.truediv)
    __floordiv__, __rfloordiv__ = both_ways(_calculate, operator.floordiv)
    __mod__, __rmod__ = both_ways(_calculate, operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))

    def __getattr__(self, name: str) -> Any:
        """It may stand for one of NumPy's numbers, which have more methods."""
        return getattr(plain(self), name)

    def __hash__(self) -> int:
        return hash(plain(self))

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and len(args) == 2 and not kwargs:
            if function.__name__ in _ORDERS:
                self.note(args[args[0] is self])
            elif function.__name__ in _LINEAR and _is_constant(other := args[args[0] is self]):
                operands = (self, other) if args[0] is self else (other, self)
                return _calculate(_LINEAR[function.__name__], *operands)
        return super().__array_ufunc__(function, method, *args, **kwargs)

    def note(self, other: Any) -> None:
        """It has been compared with a number, or with a row of them."""
        is_row = is_instance(other, "numpy", "ndarray") and other.ndim <= 1
        for limit in other.reshape(-1).tolist() if is_row else [plain(other)]:
            if vars(self) and _is_constant(limit) and abs(limit) < sys.float_info.max:
                self.found.add(self.draw + (float(limit) - float(plain(self))) / self.slope)


class DrawnInt(_Drawn, IntegerStandIn):
    def note_keys(self, table: dict[Any, Any]) -> None:
        """It is looked up there, which is to compare it with each key. So the gaps between them make thresholds."""
        keys = sorted(int(key) for key in tuple(table) if isinstance(key, numbers.Integral))
        gaps = (low + 1 for low, high in itertools.pairwise(keys) if high > low + 1)
        for missing in itertools.islice(gaps, _MOST_GAPS):
            self.note(missing)


class DrawnFloat(_Drawn, float):
    pass
