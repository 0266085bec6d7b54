import re

from ...._core import wording
from ...._core.facts import Failure, Place
from ...._core.facts.faults import Corruption, NonFinite
from ...._core.facts.run import Run
from ...._core.findings import Finding
from ..shared import nan_source
from . import CAUSE

_NAMES_NAN = re.compile(r"(?i)\b(is_?)?(nan|inf|infinity)s?\b|finite|found invalid values|diverge")
_STOPS = re.compile(r"(^|: *)(assert|raise|sys\.exit|exit)\b")


def rule(run: Run) -> Finding | None:
    corruption = next((process.corruption for process in run.processes if process.corruption), None)
    assertion, failure = run.assertion, run.failure
    if assertion and (source := assertion.non_finite):
        # Sampling from a row that the job's own mask has emptied is `probability-out-of-range`.
        if corruption or assertion.operator != "multinomial" or nan_source.has_diverged(source):
            outcome = f"which fails the assertion in `{assertion.operator}`"
            return _finding(source, corruption, outcome, assertion.context.place, is_error=True)
    elif failure and (_is_about_it(failure) or (corruption and failure.kind == "SystemExit")):
        source = failure.non_finite or (corruption.source if corruption else None)
        if source:
            outcome = f"and the job stops with {wording.message(failure)[:100]}"
            return _finding(source, corruption, outcome, failure.place, is_error=True)
    if corruption is None:
        return None
    outcome = {
        "loss": f"so the loss is not finite from step {corruption.context.steps_done:,} on",
        "weights": f"so the weights are nan after step {corruption.context.steps_done:,}",
        "input": "and the model is trained on it",
    }[corruption.what]
    return _finding(corruption.source, corruption, outcome, corruption.context.place, is_error=False)


def _is_about_it(failure: Failure) -> bool:
    """Whether the error names nan, or is the job's own check on the value."""
    lines = wording.with_conditions(failure.place)
    tests = [line for line in lines if line.source.startswith(("assert", "if", "elif"))]
    is_checked = bool(lines) and bool(_STOPS.search(lines[0].source))
    read_at = failure.non_finite_read_at
    if is_checked and read_at and any(wording.at(test) == wording.at(read_at) for test in tests):
        return True
    return bool(_NAMES_NAN.search(" ".join([failure.message, *(test.source for test in tests if is_checked)])))


def _finding(
    source: NonFinite, corruption: Corruption | None, outcome: str, place: Place | None, *, is_error: bool
) -> Finding:
    source = corruption.source if corruption else source
    evidence = nan_source.evidence(source)
    if corruption and corruption.losses:
        evidence.append(f"the losses before that: {', '.join(f'{loss:.4g}' for loss in corruption.losses)}")
    if corruption and corruption.learning_rate and nan_source.has_diverged(source):
        evidence.append(f"the learning rate is {corruption.learning_rate:g}")
    if not is_error:
        evidence.append("the job does not crash, but what it learns is lost")
    root = nan_source.root(source)
    origin = root.place
    if not is_error:  # no line fails, so the one that made the nan comes first
        files = [place.file] if place and nan_source.has_diverged(source) else []
        rate = wording.first_line(files, r"\b(lr|learning_rate)\b")
        place, origin = source.place or place, wording.other_than(source.place, rate, root.place, place)
    return Finding(
        CAUSE.id,
        f"{nan_source.headline(root)}, {outcome}",
        place,
        origin,
        tuple(evidence),
        (nan_source.fix(source),),
        severity="error" if is_error else "warning",
        confidence="likely" if corruption and corruption.what == "input" else "proven",
        wrong_advice=("`nan_to_num` on the loss: it hides the fault, and the gradients stay nan",),
    )
