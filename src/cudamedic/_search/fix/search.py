"""Finds the best confirmed patch for one finding, by rehearsing its cause's candidates."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..._core.findings import Finding
from ..._core.results.fix import Rejection
from ..._diagnose import causes
from ..._diagnose.edits.edits import Candidate, edited_texts
from ..._diagnose.edits.fault import Fault
from ..._diagnose.edits.files import UnpatchableError, Version
from .compare import Comparison, State
from .equality import Effect
from .references import References

_MAX_REHEARSALS = 14  # for one finding
_MAX_EDITS_IN_A_ROW = 5  # that leave the job where it was, as when one line has five tensors to move
_FURTHER_TRIES = 3  # for a better patch, once one is confirmed that does what it should
_MAX_TRIMMED_EDITS = 4


@dataclass(frozen=True)
class ConfirmedPatch:
    finding: Finding
    chain: tuple[Candidate, ...]
    after: State
    confirmation: str
    effect: Effect

    @property
    def description(self) -> str:
        return _described(self.chain)

    @property
    def is_surprising(self) -> bool:
        """It was meant to keep the results, so another patch may."""
        is_meant = any(candidate.changes_results or candidate.may_change_results for candidate in self.chain)
        return not self.effect.is_harmless and not is_meant and self.effect.has_reference

    @property
    def is_perfect(self) -> bool:
        return not self.after.report.findings and not self.is_surprising


@dataclass
class PatchSearch:
    start: State
    finding: Finding
    rehearse: Callable[[Version], State]
    fault_of: Callable[[State, Finding], Fault]
    on_trial: Callable[[str, str], None]
    references: References
    rejected: list[Rejection] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)
    _tried: list[Any] = field(default_factory=list)
    _rehearsals_left: int = _MAX_REHEARSALS

    def best(self) -> ConfirmedPatch | None:
        best: ConfirmedPatch | None = None
        for chain, after, confirmation in self._confirmed(self.start, self.finding, ()):
            if best and not best.is_surprising and not _leaves_less(after, best.after):
                continue
            step = ConfirmedPatch(self.finding, chain, after, confirmation, self._effect(chain, after))
            if best is None or _is_better(step, best):
                best = step
            if best.is_perfect:
                break
            if not best.is_surprising:
                self._rehearsals_left = min(self._rehearsals_left, _FURTHER_TRIES)
        return best and self._trimmed(best)

    def _effect(self, chain: tuple[Candidate, ...], after: State) -> Effect:
        if any(candidate.changes_results for candidate in chain):
            return Effect("changes-results", "the job then computes something else, by design")
        effect = self.references.effect(self.start, after, self.finding)
        if effect.is_harmless and not effect.covers_whole_job and any(each.may_change_results for each in chain):
            return Effect("unknown", "the job cannot be run to its end, where it may train or save other weights")
        if effect.kind == "changes-results":
            self.on_trial(_described(chain), effect.reason)
        return effect

    def _trimmed(self, step: ConfirmedPatch) -> ConfirmedPatch:
        """Without the edits that the job is seen to run to its end without."""
        candidate = step.chain[0]
        if len(step.chain) > 1 or not candidate.describe_part or step.after.report.findings:
            return step
        for edit in candidate.edits[:_MAX_TRIMMED_EDITS]:
            kept = [each for each in step.chain[0].edits if each is not edit]
            if not kept:
                break
            version = self.start.version.with_texts(edited_texts(kept))
            after = step.after if version.patched == step.after.version.patched else self.rehearse(version)
            if after.report.findings or Comparison(self.start, after).judge(self.finding).reason != step.confirmation:
                continue
            chain = (dataclasses.replace(candidate, edits=kept, description=candidate.describe_part(kept)),)
            effect = self._effect(chain, after)
            if effect.is_harmless or not step.effect.is_harmless:
                step = ConfirmedPatch(self.finding, chain, after, step.confirmation, effect)
        return step

    def _confirmed(
        self, state: State, finding: Finding, made: tuple[Candidate, ...]
    ) -> Iterator[tuple[tuple[Candidate, ...], State, str]]:
        for candidate, version in self._versions(state, finding):
            if self._rehearsals_left <= 0:
                return
            self._rehearsals_left -= 1
            chain, after = (*made, candidate), self.rehearse(version)
            comparison = Comparison(self.start, after)
            judgement = comparison.judge(self.finding)
            is_confirmed = judgement.outcome == "confirmed"
            objection = self._objection(chain, after, comparison) if is_confirmed else judgement.reason
            self.on_trial(candidate.description, objection or judgement.reason)
            if objection is None:
                yield chain, after, judgement.reason
                continue
            self.rejected.append(Rejection(_described(chain), objection))
            in_the_way = judgement.in_the_way if len(chain) < _MAX_EDITS_IN_A_ROW else None
            if in_the_way and self._symptom(after, in_the_way) != self._symptom(state, finding):
                yield from self._confirmed(after, in_the_way, chain)

    def _versions(self, state: State, finding: Finding) -> Iterator[tuple[Candidate, Version]]:
        propose = causes.patcher(finding.cause)
        fault = self.fault_of(state, finding)
        # All at once, since the rehearsals between them show other versions of the files to `syntax`.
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
        if any(candidate.must_keep_gradients for candidate in chain) and comparison.cuts_graph():
            return "the gradients then flow through less of the model"
        patched = self.fault_of(after, self.finding)
        return next(filter(None, (candidate.objection(patched) for candidate in chain)), None)

    def _symptom(self, state: State, finding: Finding) -> Any:
        """What tells one failure from another at the same line. An edit that does no good must leave it as it is."""
        failure = state.run.failure
        if failure is None:
            return finding.cause, re.sub(r"[\d.,]+ ?(\w?i?B\b)?", "", finding.headline)
        arguments = [(tensor.argument, tensor.device, tensor.dtype) for tensor in failure.tensors if tensor.argument]
        layer = failure.context.module and failure.context.module.name
        return finding.cause, failure.message, arguments, layer, self.fault_of(state, finding).operations_left()


def _described(chain: tuple[Candidate, ...]) -> str:
    return "; ".join(dict.fromkeys(candidate.description for candidate in chain))


def _is_better(step: ConfirmedPatch, other: ConfirmedPatch) -> bool:
    """A later candidate is a lesser one, so it must do more: keep the results, or leave fewer faults."""
    if step.effect.is_harmless != other.effect.is_harmless:
        return other.is_surprising
    return not (step.is_surprising and not other.is_surprising) and _leaves_less(step.after, other.after)


def _leaves_less(state: State, other: State) -> bool:
    if other.error:
        return not state.error or Comparison(other, state).gets_further()
    return not state.error and len(state.report.findings) < len(other.report.findings)
