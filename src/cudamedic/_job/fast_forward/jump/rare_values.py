"""Tells whether a loop that draws its batches from arrays, with no DataLoader, may still meet a bad value in them.

Where a batch comes from is not traced. An array is suspect if it holds values that a kernel would refuse, and so few of
them that the draws so far may well have missed them. A buffer that the loop writes to is read again after
each jump. For other collections, see picks.py.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ...._core.source import accumulators
from ... import private_torch
from ...operators import host
from ...operators.assertions import Rule
from ...operators.skipping.placeholders import Unknowns
from ...probe import events
from .integer_arrays import IntegerArrays, Integers, as_tensor
from .rounds import SURE_TO_HAVE_MET
from .variables import Variables

_SAMPLED = 16


class _Range(NamedTuple):
    kind: str
    low: float
    high: float
    exempt: int | None


class _Outliers(NamedTuple):
    share: float
    position: int  # of the first
    value: int
    since: int = 0  # the values that had been checked before they were there


@dataclass
class _Checks:
    """Of the values that kernels have found to be in one range."""

    since: int  # in checks of any range
    until: int = 0
    count: int = 0
    first: list[int] = field(default_factory=list)
    vary: bool = False  # as data do, and positions do not


class RareValues:
    def __init__(self) -> None:
        self._checks: dict[_Range, _Checks] = {}
        self._now = 0
        self._arrays = IntegerArrays()
        self._outliers: dict[tuple[Any, ...], _Outliers | None] = {}
        self.has_buffers = False  # the loop writes to an array of integers, which the model is given

    def install(self, unknowns: Unknowns) -> None:
        self._arrays.install(unknowns)
        events.rule_held.append(self._note_check)

    def _note_check(self, rule: Rule) -> None:
        if rule.derive or rule.kind not in ("label", "index"):
            return
        key = _Range(rule.kind, rule.low, rule.high, rule.exempt)
        checks = self._checks.get(key) or self._checks.setdefault(key, _Checks(self._now))
        self._now = checks.until = self._now + 1
        checks.count += rule.values.numel()
        if not checks.vary:
            if (first := host.few_integers(rule.values)) is None:
                with host.plain_dispatch():
                    first = host.lower(rule.values).reshape(-1)[:_SAMPLED].tolist()
            checks.vary = first[: len(checks.first)] != checks.first[: len(first)]
            checks.first = first

    def obstacle(self, snapshot: Variables, files: frozenset[str], site: tuple[str, int], *, has_jumped: bool) -> str:
        """Why the loop may not jump; or nothing."""
        self._forget_outgrown_ranges()
        ranges = [(each, checks.count) for each, checks in self._checks.items() if checks.vary]
        self.has_buffers = False
        with private_torch.no_torch_function(), host.plain_dispatch():
            for array in self._arrays.found_in(snapshot) if ranges else ():
                is_buffer = accumulators.is_buffer(files, site, array.name)
                self.has_buffers |= is_buffer
                for allowed, count in ranges:
                    found = self._outliers_of(array, allowed, count, is_stale=is_buffer and has_jumped)
                    if found and found.share * (count - found.since) < SURE_TO_HAVE_MET:
                        return _suspicion(array, found, allowed)
        return ""

    def _outliers_of(self, array: Integers, allowed: _Range, count: int, *, is_stale: bool) -> _Outliers | None:
        if (key := (array.identity, allowed)) not in self._outliers:
            self._outliers[key] = _outliers_in(array.chunks(), allowed)
        elif is_stale and not self._outliers[key] and (found := _outliers_in(array.chunks(), allowed)):
            self._outliers[key] = found._replace(since=count)
        return self._outliers[key]

    def _forget_outgrown_ranges(self) -> None:
        """A table that the job adds to has a slightly wider range from then on."""
        ordered = sorted(self._checks, key=lambda each: (each.kind, each.high))
        for old, new in itertools.pairwise(ordered):
            is_wider = old.kind == new.kind and old.high < new.high < 2 * old.high
            if is_wider and self._checks[old].until <= self._checks[new].since < self._checks[new].until - 1:
                del self._checks[old]


def _suspicion(array: Integers, found: _Outliers, allowed: _Range) -> str:
    return (
        f"element {found.position:,} of `{array.name}` is {found.value:,}, and if a batch is drawn from there "
        f"it is a bad {allowed.kind}, since the model takes {allowed.low:,} to {allowed.high:,}"
    )


def _outliers_in(chunks: Iterable[Any], allowed: _Range) -> _Outliers | None:
    count, size, first = 0, 0, None
    for each in chunks:
        start, size = size, size + len(each)
        chunk = each.long() if isinstance(each, Tensor) else each  # torch has no `min` for uint16
        if allowed.low <= int(chunk.min()) and int(chunk.max()) <= allowed.high:
            continue
        values = as_tensor(chunk)
        is_bad = (values < allowed.low) | (values > allowed.high)
        if allowed.exempt is not None:
            is_bad &= values != allowed.exempt
        count += int(is_bad.sum())
        if count and first is None:
            position = int(is_bad.byte().argmax())
            first = start + position, int(values[position])
    return first and _Outliers(count / size, *first)
