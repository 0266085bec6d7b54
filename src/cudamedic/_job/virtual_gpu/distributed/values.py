"""What a collective leaves in its outputs: real values, or one placeholder that is the same on every rank."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from ...operators import host
from ...operators.skipping.placeholders import ORDINARY, Placeholder, Span, dropped_placeholder
from .calls import flat

_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(["SUM", "AVG", "PREMUL_SUM"], torch.add),
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
}
_ON_NUMBERS = {"SUM": sum, "PRODUCT": math.prod, "MIN": min, "MAX": max}


def on_host(tensor: Tensor) -> Tensor:
    """The tensor's own bytes, as a vector."""
    return flat(host.lower(tensor))


def as_bytes(vector: Tensor) -> Tensor:
    return vector.view(torch.uint8)


def reduced(reduction: str, parts: Iterable[Tensor], count: int) -> Tensor:
    """In the order of the ranks, so that all get the same bits. Narrow floats are summed in float32."""
    wide = (part.float() if part.is_floating_point() and part.itemsize < 4 else part for part in parts)
    total = functools.reduce(_REDUCTIONS[reduction], wide)
    if reduction != "AVG":
        return total
    return total / count if total.is_floating_point() else total.div(count, rounding_mode="trunc")


def common_placeholder(reduction: str, marks: Sequence[Placeholder | None], dtype: torch.dtype) -> Placeholder:
    """From the mark on each giver's input. A count, or a flag such as `isnan(x).any()`, keeps its meaning."""
    present = [mark for mark in marks if mark is not None]
    if not present:
        return ORDINARY if dtype.is_floating_point or dtype.is_complex else Placeholder(0)
    if any(mark.span for mark in present):  # one rank's span says nothing of the others' values
        return ORDINARY if dtype.is_floating_point or dtype.is_complex else dropped_placeholder(Span(dtype))
    first = ORDINARY if present[0] == ORDINARY else present[0]  # it is known by its identity, which pickling loses
    is_certain = all(mark is not None and mark.certain for mark in marks)
    if reduction in _ON_NUMBERS and (first.certain or not dtype.is_floating_point) and not dtype.is_complex:
        value = _ON_NUMBERS[reduction]([(mark or first).value for mark in marks])  # type: ignore[operator]
        tally = sum((mark or first).tally for mark in marks) if reduction == "SUM" else 0
        return Placeholder(bool(value) if dtype == torch.bool else value, is_certain, tally=tally)
    return first if first.certain == is_certain else first._replace(certain=False)
