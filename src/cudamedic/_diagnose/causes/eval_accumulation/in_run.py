from ...._core import wording
from ...._core.facts.memory import Growth
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ..shared import retained
from ..shared.shortfall import Shortfall
from . import CAUSE


def rule(run: Run) -> Finding | None:
    if short := Shortfall.of(run):
        growth = retained.fatal_growth(short)
        if growth is None or growth.call is None or _is_for_backward(growth):
            return None
        outcome = f"and {short.name} is full after {wording.counted(growth.rounds, 'batch', 'batches')}"
        return _finding(growth, outcome, short.moment(), is_error=True)
    for _, use, room_bytes in retained.uses(run):
        for growth in (growth for growth in use.growths if growth.call and growth.referrer):
            if _is_for_backward(growth) or (growth.referrer and growth.referrer.max_items):
                continue
            if growth.held_bytes >= retained.SHARE_THAT_MATTERS * room_bytes:
                outcome = f"about {wording.roughly(growth.held_bytes)} in all"
                evidence = [f"that fits in the {format_size(room_bytes)} of GPU {use.gpu}, but grows with the data"]
                return _finding(growth, outcome, evidence, is_error=False)
    return None


def _is_for_backward(growth: Growth) -> bool:
    """Graphs that pile up are either wanted, as when a loop unrolls a recurrent model, or `grad-in-eval`."""
    return growth.referrer is not None and growth.referrer.holds_graph


def _finding(growth: Growth, outcome: str, evidence: list[str], *, is_error: bool) -> Finding:
    fixes = [
        Fix("keep only what the metric needs, such as each batch's `argmax` or a running sum"),
        Fix("or move each batch's result off the GPU", ".cpu()"),
    ]
    if growth.referrer and growth.referrer.package == "transformers":
        text = "`Trainer` keeps every batch's logits for `compute_metrics`: reduce them first"
        fixes = [
            Fix(text, "preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1)"),
            Fix("or have it move them to the CPU as it goes, if the host has the room", "eval_accumulation_steps=1"),
        ]
    return Finding(
        CAUSE.id,
        f"{retained.who_keeps(growth)} {wording.roughly(growth.bytes_per_round)} of every batch on the GPU, {outcome}",
        retained.kept_at(growth),
        growth.call,
        (*retained.how_it_is_kept(growth), *evidence),
        tuple(fixes),
        severity="error" if is_error else "warning",
        wrong_advice=("a smaller batch: the total stays the same",),
    )
