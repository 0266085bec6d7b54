"""Compares two reference runs: the weights that they train, the keys that they save, and their values.

An expression is compared with the one that has the same text in the same line, wherever the patch has moved that line.
"""

import functools
import math
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..._core import wording
from ..._core.facts import Place, Process
from ..._core.facts.fix_trace import Digest, Expression, Outcome, Result
from ..._core.facts.run import Run
from ..._core.source import syntax
from ..._diagnose.edits.diffs import LineMap
from ..._diagnose.edits.files import UnpatchableError, Version

# Of a value's norm. A cast rounds, and so does another kernel.
_TOLERANCE = 1e-4
_TOLERANCE_IN_16_BITS = 2e-2
_NOISE = 1e-6  # in each element, as in the mean of what was centred
_MAX_TEXT = 50


@dataclass(frozen=True)
class Effect:
    """What a patch does to the job's results."""

    kind: Literal["harmless", "changes-results", "unknown"]
    reason: str
    compared_values: int = 0
    has_reference: bool = True  # if not, no other patch could be shown harmless either
    covers_whole_job: bool = True

    @property
    def is_harmless(self) -> bool:
        return self.kind == "harmless"


class _Key(NamedTuple):
    process: int
    source: str
    file: str
    line: int  # or the optimizer's number
    text: str  # or the result's name
    repetition: int  # of this text in its line
    turn: int

    @property
    def subject(self) -> "_Key":
        return self._replace(turn=0)


@dataclass(eq=False)
class Reference:
    """A reference run of one version of the job."""

    version: Version
    run: Run

    @functools.cached_property
    def processes(self) -> list[Process]:
        """Those that computed on a GPU, in an order that another run has too."""
        found = (each for each in self.run.processes if each.operators and each.trace and each.trace.outcome)
        return sorted(found, key=lambda process: (process.rank.number if process.rank else 0, process.pid))

    @property
    def outcomes(self) -> list[Outcome]:
        return [each.trace.outcome for each in self.processes if each.trace and each.trace.outcome]

    @property
    def is_lacking(self) -> bool:
        return not self.processes or self.run.ending.was_stopped or self.run.crash is not None

    @functools.cached_property
    def results(self) -> dict[_Key, Result]:
        """In the order in which they came."""
        found = {}
        for number, (process, outcome) in enumerate(zip(self.processes, self.outcomes, strict=True)):
            names = self._names(process.trace.expressions if process.trace else ())
            for result in outcome.results:
                name = (
                    names.get(result.number) if result.source == "expression" else ("", result.number, result.name, 0)
                )
                if name:
                    found[_Key(number, result.source, *name, result.turn)] = result
        return found

    def _names(self, expressions: tuple[Expression, ...]) -> dict[int, tuple[str, int, str, int]]:
        names = {}
        seen: Counter[tuple[str, int, str]] = Counter()
        for expression in sorted(expressions, key=lambda each: each.span):
            first, start, last, end = expression.span
            if lines := self._lines(expression.file)[first - 1 : last]:
                lines[-1] = lines[-1][:end]
                lines[0] = lines[0][start:]
                name = expression.file, first, " ".join(b" ".join(lines).decode(errors="replace").split())
                seen[name] += 1
                names[expression.number] = *name, seen[name]
        return names

    @functools.cached_property
    def _files(self) -> dict[str, list[bytes]]:
        return {}

    def _lines(self, file: str) -> list[bytes]:
        """As bytes, in which `ast` counts its columns."""
        if file not in self._files:
            try:
                self._files[file] = re.split(rb"\r\n|\r|\n", self.version.text(file).encode(errors="surrogatepass"))
            except UnpatchableError:
                self._files[file] = []
        return self._files[file]


class Pair:
    def __init__(self, old: Reference, new: Reference) -> None:
        self._old, self._new = old, new
        files = {*old.version.patched, *new.version.patched}
        self._maps = {file: LineMap(old.version.text(file), new.version.text(file)) for file in files}
        self._real_path = functools.cache(os.path.realpath)
        self._matches = {
            key: (result, counterpart)
            for key, result in old.results.items()
            if (counterpart := new.results.get(key._replace(line=self._moved(key.file, key.line))))
            if (result.digest.kind, counterpart.digest.kind)
            != ("number", "number")  # such as times, and sizes of memory
        }
        needed = [set(outcome.needed_digits) for outcome in old.outcomes]
        self._differences = {
            key: how for key, both in self._matches.items() if (how := _difference(*both, needed[key.process]))
        }

    def _moved(self, file: str, line: int) -> int:
        lines = self._maps.get(self._real_path(file)) if file else None
        return (lines.follow(line) or 0) if lines else line

    def has_different_results(self) -> bool:
        return bool(self._differences) and not self._other_structure()

    def effect(self, unsteady: "Pair | None" = None) -> Effect:
        """`unsteady` is the earlier run, paired with a repeat of itself."""
        if self._new.is_lacking:
            return Effect("unknown", "the patched job gave no results to compare")
        if other := self._other_structure():
            return Effect("changes-results", other)
        varying = {key.subject: key for key in reversed(unsteady._differences)} if unsteady else {}
        computed = sum(_are_computed(*both) for key, both in self._matches.items() if key.subject not in varying)
        for key, how in self._differences.items():
            if key.subject not in varying:
                return Effect("changes-results", f"{_named(key)} {how}", computed)
        for key in reversed(varying.values()):
            if self._old.results[key].digest.kind == "tensor":
                return Effect("unknown", f"{_named(key)} differs from run to run even without the patch", computed)
        if doubt := self._other_ending() or self._unseen_rounding():
            return Effect("unknown", doubt, computed)
        is_whole = not self._old.run.failure and not any(process.stop for process in self._old.processes)
        agreement = self._agreement(computed, len(self._matches) - computed)
        return Effect("harmless", agreement, computed, covers_whole_job=is_whole)

    def _other_structure(self) -> str | None:
        if self._other_ending():
            return None
        for old, new in zip(self._old.outcomes, self._new.outcomes, strict=True):
            if old.trained_shapes != new.trained_shapes:
                before, after = (sum(map(len, each.trained_shapes)) for each in (old, new))
                if before == after:
                    return "the job then trains other weights"
                return f"the job then trains {wording.counted(after, 'weight tensor')}, not {before:,}"
            for verb, one, other in (("also saves", new, old), ("no longer saves", old, new)):
                others = set(other.saved_keys)
                if keys := [f"`{key}`" for key in one.saved_keys if key not in others]:
                    return f"the job then {verb} {wording.some(keys)}"
        return None

    def _other_ending(self) -> str | None:
        old, new = self._old.run.failure, self._new.run.failure
        before, after = (failure.context.place if failure else None for failure in (old, new))
        is_same = (before and (before.file, self._moved(before.file, before.line))) == (
            after and (after.file, after.line)
        )
        if old and not (new and is_same):
            return (
                f"without the patch the job cannot be run past {_at(before)}, so the rest has nothing to compare with"
            )
        if new and not old:
            return f"with the patch the job cannot be run past {_at(after)}, and without it it can"
        if len(self._old.processes) != len(self._new.processes):
            return "with the patch the job has other processes"
        return None

    def _unseen_rounding(self) -> str | None:
        """A cast that may lose much, of values that were never seen in both types."""
        narrowed = [(key, both) for key, both in self._matches.items() if _may_lose_much(*both)]
        if narrowed and not any(_are_computed(*both) for _, both in narrowed):
            key, (_, new) = narrowed[0]
            return f"{_named(key)} is then {new.digest.dtype}, and its values were not computed"
        return None

    def _agreement(self, computed: int, others: int) -> str:
        outcomes = self._old.outcomes
        parts = [f"computes the same values ({computed:,} compared)"] if computed else []
        parts += ["trains the same weights"] if any(each.trained_shapes for each in outcomes) else []
        parts += ["saves the same keys"] if any(each.saved_keys for each in outcomes) else []
        parts += [f"has the same shapes where work was left out ({others:,})"] if others else []
        failure = self._old.run.failure
        reach = f"as far as it runs, to {_at(failure.context.place)}, " if failure else ""
        return f"{reach}the job {wording.listed(parts or ['runs as it would have'])}"


def _at(place: Place | None) -> str:
    return wording.at(place) if place else "its next fault"


def _named(key: _Key) -> str:
    if key.source == "weight":
        return f"a trained weight, after step {key.turn:,},"
    if key.source == "saved":
        return f"the saved `{key.text}`" if key.text else "the saved tensor"
    return f"`{wording.clipped(key.text, _MAX_TEXT)}` at {wording.at(syntax.place(key.file, key.line))}"


def _are_computed(old: Result, new: Result) -> bool:
    return old.position == new.position and old.digest.norm is not None and new.digest.norm is not None


def _may_lose_much(old: Result, new: Result) -> bool:
    is_narrow = new.digest.dtype.endswith("float16") or "float" not in new.digest.dtype
    return is_narrow and new.digest.kind != "number" and old.digest.dtype in ("float32", "float64")


def _difference(old: Result, new: Result, needed_digits: set[tuple[int, str]]) -> str | None:
    one, other = old.digest, new.digest
    if other.dtype != one.dtype and other.dtype in one.too_coarse:
        return f"is then {other.dtype}, which cannot hold its large numbers exactly"
    if other.dtype != one.dtype and old.source == "expression" and (old.number, other.dtype) in needed_digits:
        return f"is then rounded to {other.dtype}, and the job uses the digits that are lost"
    if old.position != new.position:
        return None
    if one.shape != other.shape and (math.prod(one.shape), math.prod(other.shape)) != (1, 1):
        return f"then has the shape {wording.shape(other.shape)}, not {wording.shape(one.shape)}"
    tolerance = _TOLERANCE_IN_16_BITS if old.follows_halves or new.follows_halves else _TOLERANCE
    return None if not _are_computed(old, new) or _agree(one, other, tolerance) else "then has other values"


def _agree(one: Digest, other: Digest, tolerance: float) -> bool:
    are_floats = all("float" in each.dtype or "complex" in each.dtype for each in (one, other))
    if not are_floats and "number" not in (one.kind, other.kind):
        return one.checksum == other.checksum
    allowed = tolerance * max(one.norm or 0, other.norm or 0) + _NOISE * math.sqrt(min(math.prod(one.shape), 1 << 18))
    return all(abs(a - b) <= allowed for a, b in zip(one.sums, other.sums, strict=False))
