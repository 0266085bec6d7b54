"""Compares the rehearsal of a patched job with the one before the patch."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..._core import wording
from ..._core.facts import Place
from ..._core.facts.fix_trace import FixTrace
from ..._core.facts.run import Run
from ..._core.findings import Finding, Report
from ..._diagnose.edits.diffs import LineMap
from ..._diagnose.edits.fault import expressions_of, traced_process
from ..._diagnose.edits.files import Version

Line = tuple[str, int | None]


@dataclass(frozen=True, eq=False)
class State:
    """One version of the job, as it was rehearsed."""

    version: Version
    run: Run
    report: Report

    @property
    def error(self) -> Finding | None:
        return next((finding for finding in self.report.findings if finding.severity == "error"), None)


@dataclass(frozen=True)
class Judgement:
    # "partial": the job stops where it did, but for another reason, which a further edit may remove.
    outcome: Literal["confirmed", "partial", "rejected"]
    reason: str
    in_the_way: Finding | None = None  # if it is partial


class Comparison:
    def __init__(self, before: State, after: State) -> None:
        self._before, self._after = before, after
        self._maps = {
            file: LineMap(before.version.text(file), after.version.text(file))
            for file in {*before.version.patched, *after.version.patched}
        }
        self._real: dict[str, str] = {}

    def _map(self, file: str) -> LineMap | None:
        if file not in self._real:
            self._real[file] = os.path.realpath(file)
        return self._maps.get(self._real[file])

    def _moved(self, place: Place | None) -> Line | None:
        """Where a line of the earlier version is in the later."""
        lines = self._map(place.file) if place else None
        return (place.file, lines.follow(place.line) if lines else place.line) if place else None

    def _is_written(self, place: Place | None) -> bool:
        return bool(place and (lines := self._map(place.file)) and place.line in lines.written)

    def _is_same(self, old: Finding, new: Finding) -> bool:
        return old.cause == new.cause and self._moved(old.location) == _line(new.location)

    def judge(self, mended: Finding) -> Judgement:
        before, after = self._before, self._after
        if lost := self._lost_gpu() or self._lost_learning() or self._lost_work():
            return Judgement("rejected", lost)
        error = after.error
        if error and self._stops_sooner():
            return Judgement("rejected", f"the job then fails sooner: {_named(error)}")
        if again := next((finding for finding in after.report.findings if self._is_same(mended, finding)), None):
            return Judgement("partial", f"the job still has {_named(again)}", again)
        if error and after.run.failure and self._ran_to_end_before() and not after.run.starved_process:
            return Judgement("partial", f"it brings a new finding: {_named(error)}", error)
        if error and not self.gets_further():
            return Judgement("partial", f"the job gets no further: {_named(error)}", error)
        for new in after.report.findings:
            is_new = not any(old.cause == new.cause for old in before.report.findings)
            is_no_later = mended.severity == "warning" or self._is_written(new.location)
            if is_new and is_no_later and (new is not error or mended.severity == "warning"):
                return Judgement("partial", f"it brings a new finding: {_named(new)}", new)
        if error:
            return Judgement("confirmed", f"the job gets further, as far as {_named(error)}")
        if after.report.verdict != "inconclusive" or (after.run.ending.exit_code == 0 and not after.run.failure):
            has_stopped = after.run.ending.was_stopped or any(process.stop for process in after.run.processes)
            return Judgement("confirmed", "the job runs on with no error" if has_stopped else "the job runs to its end")
        if self.gets_further() and not self._stops_sooner():
            return Judgement("confirmed", "the job gets further")
        return Judgement("rejected", f"its rehearsal was inconclusive: {after.report.summary}")

    def _lost_gpu(self) -> str | None:
        old, new = self._before.run.gpu_uses, self._after.run.gpu_uses
        if any(use.does_arithmetic for use in old) and not any(use.does_arithmetic for use in new):
            return "the job no longer computes on a GPU"
        is_on_virtual_gpus = any(process.visible_gpus for process in self._before.run.processes) or any(old)
        if is_on_virtual_gpus and not self._after.error and not any(use.peak_allocated_bytes for use in new):
            return "the job no longer uses a GPU"
        return None

    def _lost_learning(self) -> str | None:
        for old, new in zip(_trace(self._before).trainees, _trace(self._after).trainees, strict=False):
            if new.repeated_weights > old.repeated_weights:
                return "the optimizer then holds a weight twice, and would update it twice"
            if new.trained_weights is not None and new.trained_weights < (old.trained_weights or 0):
                return "some of the optimizer's weights then get no gradient"
        return None

    def _lost_work(self) -> str | None:
        """A job that leaves out what failed has not been mended."""
        failure = self._before.run.failure
        if failure is None or self._after.error or len(self._before.run.processes) > 1:  # one process's lines are known
            return None
        old, new = _line_counts(self._before.run), _line_counts(self._after.run)
        for place in failure.context.stack:
            lines = self._map(place.file)
            kept = lines.kept.get(place.line) if lines else place.line
            if kept and old[place.file, place.line] and not new[place.file, kept]:
                return f"the job then never runs {wording.at(place)}"
        return None

    def cuts_graph(self) -> bool:
        """Whether a first backward pass goes through less than it did."""
        new = {_line(graph.place): graph.operations for graph in _trace(self._after).graphs}
        graphs = _trace(self._before).graphs
        return any(new.get(self._moved(graph.place), math.inf) < graph.operations for graph in graphs)

    def _ran_to_end_before(self) -> bool:
        """As when it was let run on past its want of memory."""
        starved = self._before.run.starved_process
        return (
            starved.needs_are_complete
            if starved
            else self._before.run.ending.exit_code == 0 and not self._before.run.failure
        )

    def _counts(self) -> Iterator[tuple[int, int]]:
        """How often each line that the patch has left alone ran, before and after."""
        old, new = _line_counts(self._before.run), _line_counts(self._after.run)
        for file in {file for file, _ in (*old, *new)}:
            lines = self._map(file)
            kept = lines.kept if lines else {line: line for name, line in (*old, *new) if name == file}
            yield from ((old[file, line], new[file, moved]) for line, moved in kept.items())

    def gets_further(self) -> bool:
        if self._before.run.starved_process:  # it was let run on, to be measured, so its lines say little
            return not self._after.run.starved_process or _progress_when_starved(
                self._after.run
            ) > _progress_when_starved(self._before.run)
        if any(new > old for old, new in self._counts()):
            return True
        # Only lines that the patch wrote lie between the two failures, or both are within a library.
        old, new = self._before.run.failure, self._after.run.failure
        if old is None or new is None:
            return old is not None
        stacks = [self._moved(place) for place in old.context.stack], [_line(place) for place in new.context.stack]
        first = next(((one, other) for one, other in zip(*stacks, strict=False) if one != other), None)
        is_below = bool(first and first[0] and first[1] and (first[1][1] or 0) > (first[0][1] or math.inf))
        return is_below or new.context.steps_done > old.context.steps_done

    def _stops_sooner(self) -> bool:
        was_measured = self._before.run.starved_process is not None
        if was_measured and self._after.run.starved_process:
            return False
        return any(old and not new for old, new in self._counts()) and (was_measured or not self.gets_further())


def _line(place: Place | None) -> Line | None:
    return (place.file, place.line) if place else None


def _trace(state: State) -> FixTrace:
    return traced_process(state.run).trace or FixTrace()


def _named(finding: Finding) -> str:
    return f"{finding.cause} at {wording.at(finding.location)}" if finding.location else finding.cause


def _progress_when_starved(run: Run) -> tuple[int, int]:
    """How far the job had come when it ran out of memory: its steps, and its calls of a model within the last."""
    fact = run.starved_process.fatal_out_of_memory if run.starved_process else None
    return (fact.context.steps_done, fact.growth.rounds if fact.growth else 0) if fact else (0, 0)


def _line_counts(run: Run) -> dict[tuple[str, int], int]:
    counts: dict[tuple[str, int], int] = defaultdict(int)
    for expression in expressions_of(run):
        line = expression.file, expression.span[0]
        counts[line] = max(counts[line], expression.count)
    return counts
