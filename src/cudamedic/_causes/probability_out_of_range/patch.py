"""Gives logits to the loss that takes them. A nan, or a target out of range, is the user's to explain."""

import math
from collections.abc import Iterator

from ..._fix import logits
from ..._fix.edits import Candidate
from ..._fix.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    fact = fault.run.assertion
    if (
        fact
        and fact.operator == "binary_cross_entropy"
        and "target" not in fact.condition
        and math.isfinite(fact.value)
    ):
        yield from logits.for_raw_scores(fault)
