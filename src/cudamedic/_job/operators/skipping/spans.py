"""The smallest and largest value of integers that were dropped to spare the host, so that they can still be checked.

A span covers a whole storage, and follows its integers through moves and simple arithmetic. Past any other operator it
is unbounded, which says only that the values would have been known with more memory.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import host
from ..costs import MIB
from ..intercept import Arguments, Keywords, Operator, tensors_in, without
from .placeholders import Span, Unknowns, is_integral

Bounds = tuple[float, float]

_UNBOUNDED = (-math.inf, math.inf)
_NOTHING = (math.inf, -math.inf)
# The positions of the arguments whose elements make up the result.
_SOURCES = {
    **dict.fromkeys(["gather", "index", "index_select", "take", "cat", "flip", "roll"], (0,)),
    **dict.fromkeys(["copy", "fill"], (1,)),
    **dict.fromkeys(["masked_fill", "_index_put_impl"], (0, 2)),
    "where": (1, 2),
}
# Each has its extremes where its operands have theirs.
_MONOTONIC = {"add", "sub", "mul", "neg", "clamp", "clamp_min", "clamp_max", "minimum", "maximum"}
_EXACT_IN_FLOAT64 = 1 << 53
_SCANNED_TABLE_BYTES = 32 * MIB  # a larger one is not read whole for each lookup
_SCANNED_ELEMENTS = 1 << 22  # at a time


def of(unknowns: Unknowns, tensor: Tensor) -> Span | None:
    """None if the tensor is known, or is unknown for another reason."""
    placeholder = unknowns.get(tensor)
    span = placeholder.span if placeholder else None
    if span is None or span.dtype == tensor.dtype:
        return span
    return Span(tensor.dtype) if is_integral(tensor) else None


def measured(tensor: Tensor) -> Span:
    """From the bytes, which must be right."""
    if not tensor.numel():
        return Span(tensor.dtype, *_NOTHING)
    with host.plain_dispatch():
        values = torch.atleast_1d(host.lower(tensor))
        parts = values.split(max(len(values) * _SCANNED_ELEMENTS // values.numel(), 1))
        is_exotic = tensor.dtype in (torch.uint16, torch.uint32)  # the CPU cannot compare these
        try:
            extremes = [(part.long() if is_exotic else part).aminmax() for part in parts]
        except RuntimeError:
            return Span(tensor.dtype)
        return Span(tensor.dtype, *_union([(int(low), int(high)) for low, high in extremes]))


def after_writing(unknowns: Unknowns, output: Tensor, written: Span) -> Span:
    """The span of the whole storage, once `output` has been given such values."""
    if host.covers_storage(output):
        return written
    rest = of(unknowns, output) or Span(output.dtype)
    return Span(output.dtype, min(rest.low, written.low), max(rest.high, written.high))


def inherited(unknowns: Unknowns, operator: Operator, args: Arguments, kwargs: Keywords, output: Tensor) -> Span | None:
    """For the output of a skipped operator. None if it would have been unknown however much memory there is."""
    if not is_integral(output):  # labels are cast for binary cross-entropy
        is_cast = operator.name == "copy" and isinstance(args[1], Tensor) and is_integral(args[1])
        is_dropped = is_cast and of(unknowns, args[1]) and host.covers_storage(output)
        return foreseen(unknowns, operator, args, kwargs, output) if is_dropped else None
    read = without(tensors_in((*args, *kwargs.values())), operator.overwritten(args, kwargs))
    spans = [of(unknowns, tensor) for tensor in read if unknowns.get(tensor) is not None]
    is_joined = any(spans) and operator.name in _SOURCES and not operator.entry.selects
    is_changed = of(unknowns, output) is not None and not host.covers_storage(output)
    if (spans and all(spans)) or is_joined or is_changed:
        return after_writing(unknowns, output, foreseen(unknowns, operator, args, kwargs, output))
    return None


def foreseen(unknowns: Unknowns, operator: Operator, args: Arguments, kwargs: Keywords, output: Tensor) -> Span:
    """What an operator can write, found without running it."""
    name, bounds = operator.name, _UNBOUNDED
    if name == "zero":
        bounds = 0, 0
    elif operator.entry.selects and unknowns.get(args[0]) is None and args[0].nbytes > _SCANNED_TABLE_BYTES:
        pass
    elif name in _SOURCES and not operator.argument("accumulate", args, kwargs):
        sources = [args[position] for position in _SOURCES[name]]
        bounds = _union([_bounds(unknowns, source) for source in (sources[0] if name == "cat" else sources)])
    elif name in _MONOTONIC:
        bounds = _at_corners(unknowns, operator, args, kwargs)
    elif name == "remainder" and (divisors := _bounds(unknowns, args[1]))[0] > 0:
        bounds = 0, divisors[1] - 1
    return _as_type(bounds, output.dtype)


def _bounds(unknowns: Unknowns, value: Any) -> Bounds:
    if not isinstance(value, Tensor):
        return (value, value) if isinstance(value, int) else _UNBOUNDED
    if not is_integral(value):
        return _UNBOUNDED
    span = measured(value) if unknowns.get(value) is None else of(unknowns, value)
    return (span.low, span.high) if span else _UNBOUNDED


def _union(parts: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)


def _at_corners(unknowns: Unknowns, operator: Operator, args: Arguments, kwargs: Keywords) -> Bounds:
    positions = [position for position, value in enumerate(args) if isinstance(value, Tensor)]
    operands = list(args)
    with host.plain_dispatch():
        for axis, position in enumerate(positions):
            bounds = _bounds(unknowns, args[position])
            if max(map(abs, bounds)) >= _EXACT_IN_FLOAT64:
                return _UNBOUNDED
            operands[position] = torch.tensor(bounds, dtype=torch.float64, device=host.CPU).view(2, *[1] * axis)
        keywords = {name: value for name, value in kwargs.items() if name not in operator.out_names}
        try:
            low, high = map(float, getattr(torch, operator.name)(*operands, **keywords).aminmax())
        except (RuntimeError, TypeError):
            return _UNBOUNDED
    return (int(low), int(high)) if max(-low, high) < _EXACT_IN_FLOAT64 else _UNBOUNDED


def _as_type(bounds: Bounds, dtype: torch.dtype) -> Span:
    """Values that the type cannot hold wrap around."""
    low, high = bounds
    if dtype == torch.bool:
        return Span(dtype, low, high) if low >= 0 and high <= 1 else Span(dtype, 0, 1)
    if dtype.is_floating_point or dtype.is_complex:
        return Span(dtype, low, high)
    try:
        limits = torch.iinfo(dtype)
    except TypeError:  # packed bits
        return Span(dtype)
    return Span(dtype, low, high) if low >= limits.min and high <= limits.max else Span(dtype)
