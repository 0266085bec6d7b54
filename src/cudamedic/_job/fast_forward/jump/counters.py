"""Numbers that know how they move from one iteration to the next, and tell the tracker what the job asks of them.

They stand in the place of a loop's counters while a jump is prepared, in the user's code and in libraries alike.

C code reads one unnoticed, as `math.cos(step)` and `0.5 * step` do. So the user's own arithmetic is sent to `apply`,
and the user's tests to `Milestones.try_ahead`. A text or an array that is made from one is known by its identity.
"""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple, Protocol

from ...._core.tracebacks import is_ours, upwards
from .stand_ins import IntegerStandIn, Operation, StandIn, both_ways, plain

RELAYS_ERRORS = True  # see _core/patching.py

_OPERATIONS = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.floordiv,
    operator.mod,
    operator.pow,
)
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_PHASES = {"cos": 0.0, "sin": math.pi / 2}  # of their first peaks
_PURE_MODULES = "math", "builtins", "numpy", "_operator"
_MOST_DERIVATIONS = 4096  # in one iteration
_MOST_STEPS_OF_A_DERIVATION = 32
_LARGEST_DERIVED_ARRAY = 4096  # elements


class Motion(NamedTuple):
    slope: float  # for each iteration
    is_even: bool = True  # otherwise only the slope's sign is known
    period: int = 0  # if the number is a remainder
    ahead: Callable[[int], Any] | None = None  # if it is uneven, but a known function: its value so many iterations on
    dividend: Callable[[int], Any] | None = None  # that function, if the number is its remainder
    sources: frozenset[int] = frozenset()  # the paths to the user's uneven numbers from which it comes


class Observer(Protocol):
    """One iteration of one tracker. A number from an earlier one is a constant."""

    is_current: bool

    def compared(self, frame: FrameType, test: Operation, value: Any, motion: Motion, other: Any) -> None: ...
    def rounded(self, value: float, motion: Motion) -> Motion | None: ...
    def swung(self, site: Any, angle: float, motion: Motion) -> None: ...
    def wrapped(self, value: int, motion: Motion, period: int) -> Motion | None: ...
    def unwrapped(self, value: Any, motion: Motion) -> Motion | None: ...
    def hashed(self, frame: FrameType, value: Any, motion: Motion) -> None: ...


class _Derivation(NamedTuple):
    """How a value that is no number has come from a counter."""

    value: Any  # it is kept, so that its id stays its own
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    observer: Observer
    steps: int


_derivations: dict[int, _Derivation] = {}


def forget_derivations() -> None:
    _derivations.clear()


def is_moving(value: Any) -> bool:
    return id(value) in _derivations or motion_of(value) is not None


def is_tracked(value: Any) -> bool:
    return type(value) in (TrackedInt, TrackedFloat)


def motion_of(value: Any) -> Motion | None:
    return value.motion if is_tracked(value) and vars(value) and value.observer.is_current else None


def track(value: Any, motion: Motion | None, observer: Observer) -> Any:
    if motion is None or not motion.slope or not (type(value) is int or isinstance(value, float)):
        return value
    value = plain(value)
    number: Any = TrackedInt(value) if type(value) is int else TrackedFloat(value)
    number.plain, number.motion, number.observer = value, motion, observer
    return number


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator, or a function of `math` or its like, which would lose track of a counter."""
    if not any(map(is_moving, operands)):
        return function(*operands)
    if all(isinstance(each, (int, float)) for each in operands):
        if function in _OPERATIONS:
            return _calculate(function, *operands)
        if function in (int, float) and isinstance(operands[0], int):
            return operands[0] if function is int else _calculate(operator.truediv, operands[0], 1)
        if (motion := motion_of(first := operands[0])) and (motion.is_even or motion.ahead):
            if function is abs:
                _hear_of_zero(first, operator.lt)
            elif motion.is_even and (phase := _PHASES.get(getattr(function, "__name__", ""))) is not None:
                first.observer.swung((function, motion.slope), plain(first) - phase, motion)
    is_format = type(getattr(function, "__self__", None)) is str
    is_pure = is_format or getattr(function, "__module__", "numpy") in _PURE_MODULES  # a ufunc may name no module
    value = function(*operands)
    return _follow(function, operands, value) if is_pure else value


def look_ahead(function: Callable[..., Any], operands: tuple[Any, ...]) -> tuple[Callable[[int], Any], list[Motion]]:
    """What a function will give so many iterations on; and the motions of the counters by which that goes."""
    futures, motions = zip(*map(_future_of, operands), strict=True)
    return lambda count: function(*(future(count) for future in futures)), [m for each in motions for m in each]


def _future_of(operand: Any) -> tuple[Callable[[int], Any], list[Motion]]:
    if derivation := _derivations.get(id(operand)):
        return look_ahead(derivation.function, derivation.operands)
    now = plain(operand)
    if not (motion := (own := motion_of(operand)) and operand.observer.unwrapped(now, own)):
        return lambda _count: now, []
    return motion.ahead or (lambda count: now + count * motion.slope), [motion]


def _follow(function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> Any:
    """Track a result that does not move evenly. An operand that comes back has been written to."""
    earlier = list(filter(None, (_derivations.get(id(each)) for each in operands)))
    sources = [*earlier, *filter(motion_of, operands)]
    if not sources or is_moving(value) or not all(map(_is_value, operands)) or any(value is each for each in operands):
        return value
    observer = sources[0].observer
    if not isinstance(value, (int, float)):
        steps = 1 + sum(each.steps for each in earlier)
        has_room = steps <= _MOST_STEPS_OF_A_DERIVATION and len(_derivations) < _MOST_DERIVATIONS
        if has_room and _has_own_identity(value):
            _derivations[id(value)] = _Derivation(value, function, operands, observer, steps)
        return value
    ahead, motions = look_ahead(function, operands)
    if not motions:
        return value
    try:
        slope = float(ahead(1) - value)
    except (ArithmeticError, TypeError, ValueError):
        return value
    if all(motion.is_even or motion.ahead for motion in motions):
        return track(value, Motion(slope or 1, is_even=False, ahead=ahead), observer)
    return track(value, Motion(slope, is_even=False, sources=_sources_of(motions)), observer)


def _is_value(operand: Any) -> bool:
    return isinstance(operand, (int, float, str)) or type(operand).__module__ == "numpy"


def _has_own_identity(value: Any) -> bool:
    """Python shares each single character, and NumPy its two truth values."""
    if type(value) is str:
        return len(value) > 1
    is_numpys = type(value).__module__ == "numpy" and not type(value).__name__.startswith("bool")
    return is_numpys and getattr(value, "size", math.inf) <= _LARGEST_DERIVED_ARRAY


def _hear_of_zero(number: Any, test: Operation) -> None:
    """Where a divisor is 0 the job fails, and an absolute value is at its extreme."""
    if motion := motion_of(number):
        frame = next(each for each in upwards(sys._getframe()) if not is_ours(each.f_code.co_filename))
        number.observer.compared(frame, test, plain(number), motion, 0)


def _sources_of(motions: Iterable[Motion | None]) -> frozenset[int]:
    return frozenset(path for motion in motions if motion for path in motion.sources)


def _calculate(operation: Operation, left: Any, right: Any) -> Any:
    if operation in (operator.mod, operator.floordiv) and isinstance(right, numbers.Integral):
        right = right if isinstance(right, int) else int(right)  # a period that NumPy has computed
    if not isinstance(left, (int, float)) or not isinstance(right, (int, float)):
        return NotImplemented
    a, b = plain(left), plain(right)
    value = operation(a, b)
    observer = next((each.observer for each in (left, right) if isinstance(each, _Tracked) and motion_of(each)), None)
    if observer is None:
        return value
    if operation in _DIVISIONS and type(b) is int:
        _hear_of_zero(right, operator.eq)
    motions = [(motion := motion_of(each)) and observer.unwrapped(plain(each), motion) for each in (left, right)]
    are_known = [motion and (motion.is_even or motion.ahead) for motion in motions]
    if operation in (operator.add, operator.sub) and any(are_known):  # as in `step - last_saved`
        motions = [motion if is_known else None for motion, is_known in zip(motions, are_known, strict=True)]
        left, right = left if are_known[0] else a, right if are_known[1] else b
    is_remainder = operation is operator.mod and type(value) is int and b > 0  # whose tests would never stop changing
    if any(motion and motion.ahead for motion in motions) and not is_remainder:
        return _follow(operation, (left, right), value)
    of_left, of_right = motions
    da, db = (motion.slope if motion else 0 for motion in motions)
    moving = Motion(0, all(motion.is_even for motion in motions if motion), sources=_sources_of(motions))
    if operation in (operator.add, operator.sub):
        return track(value, moving._replace(slope=operation(da, db)), observer)
    if operation is operator.mul and not (of_left and of_right):
        return track(value, moving._replace(slope=da * b + a * db), observer)
    if of_left and not of_right and b:
        if operation is operator.truediv:
            return track(value, moving._replace(slope=da / b), observer)
        if operation is operator.floordiv:
            quotient = observer.rounded(a / b, moving._replace(slope=da / b))
            if quotient and of_left.is_even and not quotient.is_even:
                quotient = quotient._replace(ahead=look_ahead(operation, (left, right))[0])
            return track(value, quotient, observer)
        if is_remainder:
            return track(
                value, observer.wrapped(value, of_left._replace(ahead=None, dividend=of_left.ahead), b), observer
            )
    return _follow(operation, (left, right), value)


def _on_bits(operation: Operation, left: Any, right: Any) -> Any:
    """A shift is a product or a quotient, and a mask of the lowest bits a remainder."""
    if not isinstance(left, int) or not isinstance(right, int):
        return NotImplemented
    value = operation(plain(left), plain(right))
    if type(right) is int and operation in (operator.lshift, operator.rshift):
        return left * (1 << right) if operation is operator.lshift else left // (1 << right)
    if type(right) is int and operation is operator.and_ and right > 0 and not right & (right + 1):
        return left % (right + 1)
    return _follow(operation, (left, right), value)


def _comparison(test: Operation) -> Operation:
    def compare(self: Any, other: Any) -> Any:
        if not isinstance(other, numbers.Real):
            return NotImplemented
        value, limit, own, theirs = plain(self), plain(other), motion_of(self), motion_of(other)
        if own and theirs and not own.period:
            if motion := motion_of(self - other):
                self.observer.compared(sys._getframe(1), test, value - limit, motion, 0)
        elif own:
            self.observer.compared(sys._getframe(1), test, value, own, limit)
        elif theirs:
            other.observer.compared(sys._getframe(1), _MIRRORED.get(test, test), limit, theirs, value)  # type: ignore[attr-defined]
        return test(value, limit)

    return compare


_MIRRORED: dict[Operation, Operation] = {
    operator.lt: operator.gt,
    operator.gt: operator.lt,
    operator.le: operator.ge,
    operator.ge: operator.le,
}


class _Tracked(StandIn):
    motion: Motion
    observer: Observer
    is_key = False  # of a dict or set

    __add__, __radd__ = both_ways(_calculate, operator.add)
    __sub__, __rsub__ = both_ways(_calculate, operator.sub)
    __mul__, __rmul__ = both_ways(_calculate, operator.mul)
    __truediv__, __rtruediv__ = both_ways(_calculate, operator.truediv)
    __floordiv__, __rfloordiv__ = both_ways(_calculate, operator.floordiv)
    __mod__, __rmod__ = both_ways(_calculate, operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if isinstance(other, (int, float)) else NotImplemented

    def __neg__(self) -> Any:
        return 0 - self if plain(self) else -plain(self)

    def __bool__(self) -> bool:
        if motion := motion_of(self):
            self.observer.compared(sys._getframe(1), operator.ne, plain(self), motion, 0)
        return bool(plain(self))

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        value = super().__array_ufunc__(function, method, *args, **kwargs)
        return (
            _follow(function, args, value)
            if method == "__call__" and not kwargs and getattr(value, "ndim", False)
            else value
        )

    def __hash__(self) -> int:
        if motion := motion_of(self):
            self.is_key = True
            self.observer.hashed(sys._getframe(1), plain(self), motion)
        return hash(plain(self))


class TrackedInt(_Tracked, IntegerStandIn):
    on_bits = staticmethod(_on_bits)


def _rounding(function: Callable[[float], int]) -> Callable[[Any], int]:
    def to_integer(self: Any) -> int:
        if (motion := motion_of(self)) and math.isfinite(self):
            self.observer.rounded(plain(self), motion)
        return function(plain(self))

    return to_integer


class TrackedFloat(_Tracked, float):
    __int__ = __trunc__ = _rounding(math.trunc)
    __floor__, __ceil__ = _rounding(math.floor), _rounding(math.ceil)

    def __getattr__(self, name: str) -> Any:
        """It may stand for one of NumPy's floats, which have more methods."""
        return getattr(plain(self), name)
