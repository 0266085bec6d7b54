"""Gives logits to the loss that takes them."""

from collections.abc import Iterator

from ..._fix import logits
from ..._fix.edits import Candidate
from ..._fix.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    return logits.for_raw_scores(fault)
