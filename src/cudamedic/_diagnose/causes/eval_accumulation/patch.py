"""Moves each batch's results off the GPU."""

from collections.abc import Iterator

from ...edits import Candidate, Fault, edits
from ..shared import retained_edits


def candidates(fault: Fault) -> Iterator[Candidate]:
    growth = retained_edits.growth_of(fault)
    if growth and growth.referrer and growth.referrer.package == "transformers":
        calls = fault.calls("TrainingArguments", "Seq2SeqTrainingArguments")
        changes = [edits.set_keyword(call, "eval_accumulation_steps", "1") for call in calls]
        yield Candidate("have `Trainer` move each batch's logits to the CPU", changes, must_keep_gradients=True)
    elif growth:
        yield from retained_edits.storing_less(fault, growth)
