"""Learns from a loop's weighted choices how seldom the least likely of so many options comes."""

import itertools
import numbers
from typing import Any

from torch import Tensor

from ...probe.loops.iterators import length_of
from . import traits

_MAX_SUMS = 1 << 20  # more are the offsets of documents, and would take gigabytes to list


class ChoiceWeights:
    def __init__(self) -> None:
        self._rarest: dict[int | None, float] = {}  # by the number of options
        self._summed: set[int] = set()  # the lengths of the running sums that have been read

    def rarest_of(self, options: int | None) -> float:
        """It comes once in so many choices. 0 if no weights were given to so many options."""
        return self._rarest.get(options, 0)

    def note_choice(self, name: str, source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.note_sums(kwargs.get("cum_weights"))
        position = {"multinomial": 0, "choices": 1, "choice": 3}.get(name, len(args))
        weights: Any = args[position] if position < len(args) else kwargs.get("p", kwargs.get("weights"))
        if isinstance(weights, str) and traits.is_instance(source, "pandas", "DataFrame"):
            weights = source[weights]
        if _is_row(weights) and len(weights) not in self._rarest:
            self._rarest[len(weights)] = _one_in(_listed(weights))

    def note_sums(self, sums: Any) -> None:
        """The running sums of some options' weights, with or without the first 0 or the total."""
        if _is_row(sums) and len(sums) <= _MAX_SUMS and len(sums) not in self._summed:
            self._summed.add(len(sums))
            values = [0, *_listed(sums)]
            if all(isinstance(each, numbers.Real) for each in values):
                rarest = _one_in([high - low for low, high in itertools.pairwise(values)])
                self._rarest |= dict.fromkeys(range(len(sums) - 1, len(sums) + 2), rarest)


def _is_row(values: Any) -> bool:
    """On the host."""
    if isinstance(values, Tensor):
        return values.is_cpu and values.dim() == 1
    return traits.is_readable(values) and bool(length_of(values))


def _listed(row: Any) -> list[Any]:
    return row.tolist() if isinstance(row, Tensor) else list(row)


def _one_in(weights: list[Any]) -> float:
    shares = [float(each) for each in weights if isinstance(each, numbers.Real) and float(each) > 0]
    return sum(shares) / min(shares, default=1)
