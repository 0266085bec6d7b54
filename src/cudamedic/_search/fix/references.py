"""Decides whether a patch is harmless, from a reference run of the job without it and one with it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..._core import wording
from ..._core.facts import Place
from ..._core.facts.run import Run
from ..._core.findings import Finding
from ..._diagnose.edits.fault import expressions_of
from ..._diagnose.edits.files import Version
from .compare import State
from .equality import Effect, Pair, Reference


@dataclass
class References:
    run: Callable[[Version, bool], Run]  # the flag is `TrialSettings.forgets_freed_graphs`
    _made: list[tuple[Version, bool, bool, Reference]] = field(default_factory=list)

    def _of(self, version: Version, finding: Finding, *, is_repeat: bool = False) -> Reference:
        forgets = finding.cause == "backward-twice"  # in any other job, a graph that is used again may be meant to be
        for known, *flags, reference in self._made:
            if known.patched == version.patched and flags == [forgets, is_repeat]:
                return reference
        self._made.append((version, forgets, is_repeat, Reference(version, self.run(version, forgets))))
        return self._made[-1][-1]

    def effect(self, before: State, after: State, finding: Finding) -> Effect:
        old = self._of(before.version, finding)
        if obstacle := _obstacle(old, before):
            return Effect("unknown", f"the job as it is written {obstacle}", has_reference=False)
        pair = Pair(old, self._of(after.version, finding))
        if not pair.has_different_results():
            return pair.effect()
        # What differs from run to run anyway, as a time does, says nothing of the patch.
        return pair.effect(unsteady=Pair(old, self._of(before.version, finding, is_repeat=True)))


def _obstacle(reference: Reference, state: State) -> str | None:
    """Why there is nothing to compare with."""
    run = reference.run
    if reference.is_lacking:
        return "gave no results to compare with" if not run.ending.timed_out else "did not end within the time limit"
    failure = run.failure
    if failure and state.run.failure and failure.context.stack == state.run.failure.context.stack:
        place = failure.place
        if _evaluations(run, place) <= _evaluations(state.run, place):
            return f"has no one meaning{wording.at_if_known(place)}, so there is nothing to compare with"
    return None


def _evaluations(run: Run, place: Place | None) -> int:
    """Of the expressions in the failing line, which tells one fault there from the next."""
    own = (each for each in expressions_of(run) if place and each.file == place.file)
    return sum(each.count for each in own if place and each.span[0] <= place.line <= each.span[2])
