"""Numbers that take the place of the job's own, to hear what it asks of them.

Each is a true `int` or `float`, and is copied, saved and given to NumPy as a plain one.
"""

import operator
from collections.abc import Callable
from typing import Any

RELAYS_ERRORS = True  # see _core/patching.py

Operation = Callable[[Any, Any], Any]


class StandIn:
    plain: Any

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return type(plain(self)), (plain(self),)

    # NumPy takes a subclass for a 64-bit number, and would widen the array that it meets.

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call_plainly(getattr(function, method), args, kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return _call_plainly(function.__wrapped__, args, kwargs)


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def plain(number: Any) -> Any:
    """`type(x)(1)` makes one that has none."""
    return vars(number).get("plain", number.real) if issubclass(type(number), StandIn) else number


def both_ways(calculate: Callable[[Operation, Any, Any], Any], operation: Operation) -> tuple[Operation, Operation]:
    """An operator's method, and its reflected one."""
    return lambda left, right: calculate(operation, left, right), lambda right, left: calculate(operation, left, right)


def _bitwise(operation: Operation) -> tuple[Operation, Operation]:
    return lambda own, other: own.on_bits(operation, own, other), lambda own, other: own.on_bits(operation, other, own)


class IntegerStandIn(StandIn, int):
    __and__, __rand__ = _bitwise(operator.and_)
    __or__, __ror__ = _bitwise(operator.or_)
    __xor__, __rxor__ = _bitwise(operator.xor)
    __lshift__, __rlshift__ = _bitwise(operator.lshift)
    __rshift__, __rrshift__ = _bitwise(operator.rshift)

    @staticmethod
    def on_bits(operation: Operation, left: Any, right: Any) -> Any:
        return operation(plain(left), plain(right))


def _call_plainly(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})
