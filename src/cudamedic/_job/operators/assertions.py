"""The checks that CUDA's kernels make on values, with the text that each prints when it fails.

They read only the tensor in question, so a bad label is caught although the logits were never computed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from . import host
from .intercept import Arguments, Keywords, Operator


class Rule(NamedTuple):
    """Every element of `values` must lie in [low, high], or equal `exempt`."""

    kind: str  # see `facts.Assertion`
    values: Tensor
    low: float
    high: float
    kernel: str  # file and function
    condition: str
    subject: Tensor | None = None  # what is indexed, or the scores that the labels refer to
    dimension: int = 0
    exempt: int | None = None
    derive: Callable[[Tensor], Tensor] | None = None  # what is checked, if not `values` as they are


@dataclass(frozen=True)
class Violation:
    rule: Rule
    first_value: float
    first_position: tuple[int, ...]
    count: int
    smallest: float
    largest: float

    @property
    def message(self) -> str:
        place = f"/pytorch/aten/src/ATen/native/cuda/{self.rule.kernel}"
        return f"{place}: block: [0,0,0], thread: [0,0,0] Assertion `{self.rule.condition}` failed.\n"


class NamedArguments:
    def __init__(self, operator: Operator, args: Arguments, kwargs: Keywords) -> None:
        self._parts = operator, args, kwargs

    def __getitem__(self, name: str) -> Tensor:
        operator, args, kwargs = self._parts
        return operator.argument(name, args, kwargs)


Rules = Callable[[NamedArguments], Iterator[Rule]]


def rules_for(operator: Operator, args: Arguments, kwargs: Keywords) -> Iterator[Rule]:
    rules = operator.entry.assertions
    return rules(NamedArguments(operator, args, kwargs)) if rules else iter(())


def check(rule: Rule) -> Violation | None:
    if not rule.values.numel():
        return None
    if not rule.derive and (few := host.few_integers(rule.values)) and rule.low <= min(few) and max(few) <= rule.high:
        return None
    with host.plain_dispatch():
        values = host.lower(rule.values)
        values = rule.derive(values) if rule.derive else values
        smallest, largest = values.aminmax()
        if smallest.item() >= rule.low and largest.item() <= rule.high:
            return None
        values = values.double() if values.is_floating_point() else values.long()
        counted = torch.ones_like(values, dtype=torch.bool) if rule.exempt is None else values != rule.exempt
        bad = counted & ~((values >= rule.low) & (values <= rule.high))
        if not bad.any():
            return None
        position = tuple(bad.nonzero()[0].tolist())
        seen = values[counted]
        return Violation(rule, values[position].item(), position, int(bad.sum()), seen.min().item(), seen.max().item())
