"""The tally of one stage of a job: how often it ran, and the kernels of a few of its runs."""

import math
from collections import Counter
from dataclasses import dataclass

from ...._core.facts import work as facts
from ...._core.source import syntax
from ..loops.iterators import Site
from ..tracking.tensor_origins import Line

_MAX_RECORDS = 8
_MAX_VARIANTS = 64
_BUCKETS_IN_A_DOUBLING = 3


@dataclass
class _Tally:
    runs: float = 0.0
    input_size: float = 0.0  # of them all
    order: tuple[int, ...] = ()
    recorded_size: int = 0
    repeats: float = 1.0


class StageTally:
    def __init__(self, kind: str, line: Line | None, loop: Site | None) -> None:
        self.kind, self.line, self.loop = kind, line, loop
        self.runs = 0.0
        self.last_seen = 0  # in stages since the job began
        self.batches: Counter[int] = Counter()
        self.python_seconds = math.inf
        self.model_line: Line | None = None
        self.batch_size = 0
        self.is_data_parallel = False
        self.records = 0
        self._jumped = 0.0
        self._first = self._latest = _Tally()
        self._tallies: dict[tuple[int, int], _Tally] = {}  # by input size and operators
        self._operators = self._usual_operators = 0

    def note(self, input_size: int, operators: int | None, order: list[int] | None, repeats: float) -> bool:
        """One run. `operators` is None if some were left out. Gives whether another like it should be recorded."""
        self.runs += 1
        tally = self._latest = self._first if self.runs == 1 else self._tally_of(input_size, operators)
        tally.runs += 1
        tally.input_size += input_size
        if operators is None or tally.order or self.records >= _MAX_RECORDS:
            return False
        if order:
            tally.order, tally.recorded_size, tally.repeats = tuple(order), input_size, repeats
            self.records += 1
        return tally is self._first or order is None

    def _tally_of(self, input_size: int, operators: int | None) -> _Tally:
        if operators is None:
            operators = self._usual_operators
        else:
            if operators == self._operators or self.runs <= 3:
                self._usual_operators = operators
            self._operators = operators
        bucket = round(_BUCKETS_IN_A_DOUBLING * math.log2(input_size + 1))
        key = bucket, operators if len(self._tallies) < _MAX_VARIANTS else self._usual_operators
        if key not in self._tallies:
            self._tallies[key] = _Tally()
        return self._tallies[key]

    def repeat_latest(self, runs: int) -> None:
        self._latest.input_size *= 1 + runs / self._latest.runs
        self._latest.runs += runs
        self.runs += runs

    def note_jump(self, runs: float) -> None:
        self.runs += runs
        self._jumped += runs

    def fact(self, loop: int) -> facts.WorkStage:
        later = list(self._tallies.values())
        seen = self.runs - self._jumped
        scale = (self.runs - 1) / (seen - 1) if seen > 1 else 1.0
        variants = [_variant(self._first, 1.0, is_first=True)]
        variants += [_variant(tally, scale, is_first=False) for tally in later if tally.runs]
        return facts.WorkStage(
            kind=self.kind,
            place=syntax.place_at(self.line),
            loop=loop,
            variants=tuple(variants),
            batches=tuple((slot, count / seen) for slot, count in self.batches.copy().items()),
            python_seconds=max(self.python_seconds, 0.0) if seen > 2 and self.python_seconds < math.inf else 0.0,
            model_place=syntax.place_at(self.model_line),
            batch_size=self.batch_size,
            is_data_parallel=self.is_data_parallel,
        )


def _variant(tally: _Tally, scale: float, *, is_first: bool) -> facts.Variant:
    mean_size = tally.input_size / max(tally.runs, 1)
    return facts.Variant(tally.runs * scale, mean_size, tally.order, tally.recorded_size, tally.repeats, is_first)
