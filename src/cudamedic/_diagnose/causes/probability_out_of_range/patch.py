"""Gives logits to the loss that takes them."""

from collections.abc import Iterator

from ...edits import Candidate, Fault
from ..shared import logits_edits


def candidates(fault: Fault) -> Iterator[Candidate]:
    return logits_edits.for_raw_scores(fault)
