"""Tells whether a loop that draws its batches from arrays, with no DataLoader, may still meet a bad value in them.

Where a batch comes from is not traced. An array is suspect if it holds values that a kernel would refuse, and so few of
them that the draws so far may well have missed them. For other collections, see picks.py.
"""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._core import wording
from ...._core.import_hooks import when_imported
from ...._core.patching import Function, replace
from ... import private_torch
from ...operators import host
from ...operators.assertions import Rule
from ...operators.skipping.placeholders import Unknowns, is_integral
from ...probe import events
from ...probe.tracking.tensor_origins import is_plain
from .rounds import SURE_TO_HAVE_MET
from .variables import Variables

RELAYS_ERRORS = True  # see _core/patching.py

_CHUNK = 1 << 22  # elements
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


@dataclass
class _Checks:
    """Of the values that kernels have found to be in one range."""

    since: int  # in checks of any range
    until: int = 0
    count: int = 0
    first: list[int] = field(default_factory=list)
    vary: bool = False  # as data do, and positions do not


class RareValues:
    _unknowns: Unknowns

    def __init__(self) -> None:
        self._checks: dict[_Range, _Checks] = {}
        self._now = 0
        self._mapped: dict[tuple[str, int], tuple[Any, int]] = {}  # by file and offset: the type, and the length
        self._outliers: dict[tuple[Any, ...], _Outliers | None] = {}

    def install(self, unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        events.rule_held.append(self._note_check)
        when_imported("numpy", lambda numpy: replace(numpy.memmap, "__new__", self._note_map))

    def _note_map(self, make: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A job may map its file anew for each batch, as nanoGPT does, so that no variable holds it."""
        array = make(*args, **kwargs)
        if array.filename and array.dtype.kind in "iu":
            self._mapped[str(array.filename), array.offset] = array.dtype, array.size
        return array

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

    def obstacle(self, snapshot: Variables) -> str:
        """Why the loop may not jump; or nothing."""
        self._forget_outgrown_ranges()
        with private_torch.no_torch_function(), host.plain_dispatch():
            return next(self._unmet_values(snapshot.arrays), "")

    def _forget_outgrown_ranges(self) -> None:
        """A table that the job adds to has a slightly wider range from then on."""
        ordered = sorted(self._checks, key=lambda each: (each.kind, each.high))
        for old, new in itertools.pairwise(ordered):
            is_wider = old.kind == new.kind and old.high < new.high < 2 * old.high
            if is_wider and self._checks[old].until <= self._checks[new].since < self._checks[new].until - 1:
                del self._checks[old]

    def _unmet_values(self, arrays: Sequence[tuple[str, Any]]) -> Iterator[str]:
        ranges = [(each, checks.count) for each, checks in self._checks.items() if checks.vary]
        for name, identity, flat in self._integers(arrays) if ranges else ():
            for allowed, count in ranges:
                if (key := (identity, len(flat), allowed)) not in self._outliers:
                    self._outliers[key] = _outliers_in(flat, allowed)
                if (found := self._outliers[key]) and found.share * count < SURE_TO_HAVE_MET:
                    yield (
                        f"element {found.position:,} of {name} is {found.value:,}, and if a batch is drawn from there "
                        f"it is a bad {allowed.kind}, since the model takes {allowed.low:,} to {allowed.high:,}"
                    )

    def _integers(self, arrays: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, object, Any]]:
        """Each with its name, what tells it from others, and its elements in a row."""
        for name, array in arrays:
            if not isinstance(array, Tensor):
                if array.dtype.kind in "iu" and not getattr(array, "filename", None):
                    yield f"`{name}`", array.ctypes.data, array.reshape(-1)
            elif is_plain(array) and is_integral(array) and not array.is_meta and self._unknowns.get(array) is None:
                yield f"`{name}`", array.data_ptr(), host.lower(array).reshape(-1)
        for (file, offset), (dtype, length) in self._mapped.copy().items():
            try:
                yield (
                    wording.short_path(file),
                    (file, offset),
                    sys.modules["numpy"].memmap(file, dtype, "r", offset, (length,)),
                )
            except (OSError, ValueError):  # the job has removed it, or cut it short
                del self._mapped[file, offset]


def _outliers_in(flat: Any, allowed: _Range) -> _Outliers | None:
    count, first = 0, None
    for start in range(0, len(flat), _CHUNK):
        chunk = flat[start : start + _CHUNK]
        chunk = chunk.long() if isinstance(chunk, Tensor) else chunk  # torch has no `min` for uint16
        if allowed.low <= int(chunk.min()) and int(chunk.max()) <= allowed.high:
            continue
        values = chunk if isinstance(chunk, Tensor) else torch.from_numpy(chunk.astype("int64"))
        is_bad = (values < allowed.low) | (values > allowed.high)
        if allowed.exempt is not None:
            is_bad &= values != allowed.exempt
        count += int(is_bad.sum())
        if count and first is None:
            position = int(is_bad.byte().argmax())
            first = start + position, int(values[position])
    return first and _Outliers(count / len(flat), *first)
