"""Finds the best confirmed patch for one finding, by rehearsing its cause's candidates."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import _causes
from .._findings import Finding
from .edits import Candidate, edited_texts
from .fault import Fault
from .files import UnpatchableError, Version
from .judging import Comparison, Judgement, State
from .results import Rejection

_MAX_REHEARSALS = 14  # for one finding
_MAX_EDITS_IN_A_ROW = 5  # that leave the job where it was, as when one line has five tensors to move
_FURTHER_TRIES = 3  # for a better patch, once one is confirmed


@dataclass(frozen=True)
class Step:
    """A confirmed patch."""

    finding: Finding
    description: str
    after: State
    changes_results: bool
    confirmation: str
    compared_values: int
    different_values: int

    @property
    def is_perfect(self) -> bool:
        return not self.after.report.findings and not self.different_values


@dataclass
class Search:
    start: State
    finding: Finding
    rehearse: Callable[[Version], State]
    fault_of: Callable[[State, Finding], Fault]
    on_trial: Callable[[str, str], None]
    rejected: list[Rejection] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)
    _tried: list[Any] = field(default_factory=list)
    _rehearsals_left: int = _MAX_REHEARSALS
    _unsteady: set[Any] | None = None

    def best(self) -> Step | None:
        best: Step | None = None
        for step in self._steps(self.start, self.finding, ()):
            if best is None:
                self._rehearsals_left = min(self._rehearsals_left, _FURTHER_TRIES)
            if best is None or _is_better(step, best):
                best = step
            if best.is_perfect:
                break
        return best

    def _steps(self, state: State, finding: Finding, made: tuple[Candidate, ...]) -> Iterator[Step]:
        for candidate, version in self._versions(state, finding):
            if self._rehearsals_left <= 0:
                return
            self._rehearsals_left -= 1
            chain, after = (*made, candidate), self.rehearse(version)
            comparison = Comparison(self.start, after)
            judgement = comparison.judge(self.finding)
            result: Step | str = judgement.reason
            if judgement.outcome == "confirmed":
                result = self._objection(chain, after, comparison) or self._confirm(chain, after, comparison, judgement)
            self.on_trial(candidate.description, result if isinstance(result, str) else judgement.reason)
            if isinstance(result, Step):
                yield result
                continue
            self.rejected.append(Rejection(_described(chain), result))
            in_the_way = judgement.in_the_way
            if (
                in_the_way
                and len(chain) < _MAX_EDITS_IN_A_ROW
                and self._symptom(after, in_the_way) != self._symptom(state, finding)
            ):
                yield from self._steps(after, in_the_way, chain)

    def _versions(self, state: State, finding: Finding) -> Iterator[tuple[Candidate, Version]]:
        propose = _causes.patcher(finding.cause)
        fault = self.fault_of(state, finding)
        # All at once, since the rehearsals between them show other versions of the files to `_source`.
        candidates = list(propose(fault)) if propose else []
        self.obstacles.update(fault.obstacles)
        for candidate in candidates:
            try:
                version = state.version.with_texts(edited_texts(candidate.edits))
            except UnpatchableError as error:
                self.rejected.append(Rejection(candidate.description, str(error)))
                continue
            is_change = any(data != state.version.data(file) for file, data in version.patched.items())
            if is_change and version.patched not in self._tried:
                self._tried.append(version.patched)
                yield candidate, version

    def _objection(self, chain: tuple[Candidate, ...], after: State, comparison: Comparison) -> str | None:
        if any(candidate.must_keep_results for candidate in chain) and comparison.cuts_graph():
            return "the gradients then flow through less of the model"
        patched = self.fault_of(after, self.finding)
        return next(filter(None, (candidate.objection(patched) for candidate in chain)), None)

    def _confirm(
        self, chain: tuple[Candidate, ...], after: State, comparison: Comparison, judgement: Judgement
    ) -> Step | str:
        """Or else why not."""
        compared, different = comparison.differences()
        is_meant = any(candidate.changes_results for candidate in chain)
        if different and not is_meant:
            if self._unsteady is None:  # what differs from run to run anyway says nothing of the patch
                self._unsteady = Comparison(self.start, self.rehearse(self.start.version)).differences()[1]
            compared, different = compared - self._unsteady, different - self._unsteady
            if different and all(candidate.must_keep_results for candidate in chain):
                return "the job then computes other values"
        reason, changes_results = judgement.reason, is_meant or bool(different)
        surprises = 0 if is_meant else len(different)
        return Step(self.finding, _described(chain), after, changes_results, reason, len(compared), surprises)

    def _symptom(self, state: State, finding: Finding) -> Any:
        """What tells one failure from another at the same line. An edit that does no good must leave it as it is."""
        failure = state.run.failure
        if failure is None:
            return finding.cause, re.sub(r"[\d.,]+ ?(\w?i?B\b)?", "", finding.headline)
        arguments = [(tensor.argument, tensor.device, tensor.dtype) for tensor in failure.tensors if tensor.argument]
        layer = failure.scene.module and failure.scene.module.name
        return finding.cause, failure.message, arguments, layer, self.fault_of(state, finding).operations_left()


def _described(chain: tuple[Candidate, ...]) -> str:
    return "; ".join(dict.fromkeys(candidate.description for candidate in chain))


def _is_better(step: Step, other: Step) -> bool:
    """A later candidate is a lesser one, so it must do more: keep the results, or leave fewer faults."""
    if step.changes_results != other.changes_results:
        return (
            other.changes_results and bool(other.different_values) and not (step.after.error and not other.after.error)
        )
    if other.after.error:
        return not step.after.error or Comparison(other.after, step.after).gets_further()
    return not step.after.error and len(step.after.report.findings) < len(other.after.report.findings)
