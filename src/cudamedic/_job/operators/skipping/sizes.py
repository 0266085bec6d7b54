"""Sizes that follow from skipped values: how many elements a mask selects, and counts that the job reads.

Such a size is a guess. Its placeholder carries the line that made the mask or the count, and the listener hears of that
line once it has sized a tensor or chosen a branch. Another run can then set those lines to an extreme, and so bound the
job's memory.

Blind spot: a threshold on a detector's scores outside the model, which is taken to keep few.
"""

import ast
import functools
import sys
from collections.abc import Iterable
from types import FrameType

import torch
from torch import Tensor

from ...._core.facts.sizes import SourceLine
from ...._core.source import host_sizes, syntax
from ...._core.tracebacks import is_ours, package, runs_library, upwards
from ..intercept import Operator, tensors_in
from ..listener import Listener
from .placeholders import ORDINARY, Placeholder, Unknowns, count_selected, is_integral

_HISTOGRAMS = {"bincount", "histc"}
_RUNTIMES = {"torch", "triton"}
_SHRINKING_TURNS = 8
_MANY_REPEATS = 64  # a model of speech gives a sound about ten frames
_BEYOND_ANY_THRESHOLD = 1e4  # and within float16
_MOST_ROWS = 1 << 15  # of a batch


class GuessedSizes:
    def __init__(self, unknowns: Unknowns, listener: Listener) -> None:
        self._unknowns = unknowns
        self._listener = listener
        self._extremes: dict[SourceLine, bool] = {}  # true for the largest
        self._shrinking: dict[SourceLine, tuple[int, int]] = {}  # the last mask's size, and how often it has shrunk
        self.unmet: set[SourceLine] = set()

    def set_to_extreme(self, lines: Iterable[SourceLine], *, is_largest: bool) -> None:
        self._extremes = dict.fromkeys(lines, is_largest)
        self.unmet = set(self._extremes)

    def traced(self, operator: Operator, args: tuple[object, ...], output: Tensor, mark: Placeholder) -> Placeholder:
        """The placeholder for an output of a skipped operator, with its line if it is a mask or a count."""
        if mark.certain or mark.tally or mark.span or not output.numel():
            return mark
        if output.dtype == torch.bool and output.numel() > 1 and operator.is_pointwise:
            return mark if _are_detections(mark, output.numel()) else self.as_mask(mark, output.numel())
        if operator.name in _HISTOGRAMS:
            return self.as_count(mark, -(-tensors_in(args)[0].numel() // output.numel()))
        if mark.made_at or mark is ORDINARY:
            return mark
        for source in tensors_in(args):
            if (earlier := self._unknowns.get(source)) and earlier.made_at:
                if operator.name == "cumsum" and self._extremes.get(earlier.made_at) and is_integral(output):
                    mark = Placeholder(earlier.value * source.numel())
                return mark._replace(made_at=earlier.made_at)
        return mark

    def as_mask(self, mark: Placeholder, size: int) -> Placeholder:
        line = _current_line()
        extreme = self._extreme_at(line)
        if extreme is None:
            return mark._replace(made_at=line)
        # A loop that works its selection off one by one, as NMS does, has had its peak in the first turn.
        last_size, turns = self._shrinking.get(line, (0, 0))
        turns = turns + 1 if size < last_size else 0
        self._shrinking[line] = size, turns
        return Placeholder(extreme and turns < _SHRINKING_TURNS, made_at=line)

    def as_count(self, mark: Placeholder, share: int) -> Placeholder:
        """At their largest, the counts each have their `share` of all that there is to count."""
        line = _current_line()
        return mark._replace(value=share if self._extreme_at(line) else mark.value, made_at=line)

    def selected(self, size: int, mark: Placeholder) -> int:
        """How many elements of a mask are true."""
        count = count_selected(size, mark)
        if mark.certain or (mark.made_at is None and _are_detections(mark, size)):
            return count
        line = mark.made_at or _current_line()
        if mark.made_at is None and (extreme := self._extreme_at(line)) is not None:
            return size if extreme else min(size, 1)
        if count < size:
            self._note(line, is_low=True)
        if count > 1:
            self._note(line, is_low=False)
        return count

    def keeps_all(self) -> bool:
        """For an operator that drops duplicates, which placeholders all are."""
        line = _current_line()
        self._note(line, is_low=True)
        return bool(self._extreme_at(line))

    def repeats(self, mark: Placeholder | None) -> int:
        """How often each element is repeated. Counts have a bound, but what a model predicts has none."""
        if mark is None or mark.certain:
            return int(mark.value) if mark else 1
        line = mark.made_at or _current_line()
        self._note(line, is_low=True)
        if mark.made_at:
            return max(int(mark.value), 1)
        return _MANY_REPEATS if self._extreme_at(line) else 1

    def note_reading(self, tensor: Tensor, mark: Placeholder) -> None:
        """The host has read it. What it only checks, or counts as a metric of evaluation, sizes nothing."""
        if mark.made_at is None or mark.certain:
            return
        statement = _use_of(_current_line())
        if tensor.dtype != torch.bool:
            may_size = statement != "check" and (is_in_model() or (torch.is_grad_enabled() and is_integral(tensor)))
        else:
            may_size = statement == "branch" if tensor.numel() == 1 else statement != "check" and is_in_model()
        if may_size:
            self._note(mark.made_at, is_low=True)

    def floats_at_extreme(self, tensor: Tensor, mark: Placeholder) -> float | None:
        """What they read as if the host works a size out from them, and this run has that at its largest."""
        if mark.certain or not tensor.is_floating_point():
            return None
        line = _current_line()
        if not (sign := host_sizes.direction(*line)):
            return None
        self._note(line, is_low=True)
        return sign * _BEYOND_ANY_THRESHOLD if self._extreme_at(line) else None

    def _extreme_at(self, line: SourceLine) -> bool | None:
        self.unmet.discard(line)
        return self._extremes.get(line)

    def _note(self, line: SourceLine, *, is_low: bool) -> None:
        if not any(map(_is_metrics, upwards(sys._getframe(1)))):
            self._listener.guessed_size(line, is_low=is_low)


def _are_detections(mask: Placeholder, size: int) -> bool:
    """A threshold on so many of a model's final scores is there to keep few, and no card could hold all their pairs."""
    return mask.choices == 2 and size > _MOST_ROWS and not is_in_model()


def _is_metrics(frame: FrameType) -> bool:
    return package(frame) == "torchmetrics"


def is_in_model() -> bool:
    """Metrics group predictions too, and those of torchmetrics are modules."""
    is_called = any(
        runs_library(frame, "torch.nn.modules.module", "Module._call_impl") for frame in upwards(sys._getframe(1))
    )
    return is_called and not any(map(_is_metrics, upwards(sys._getframe(1))))


def _current_line() -> SourceLine:
    """The user's or a library's. Generated code may have another name in the next run."""
    for frame in upwards(sys._getframe(1)):
        file = frame.f_code.co_filename
        if not (is_ours(file) or file.startswith("<") or package(frame) in _RUNTIMES):
            return file, frame.f_lineno or 0
    return "", 0


@functools.cache
def _use_of(line: SourceLine) -> str:
    """What the statement does with a value that it reads: "check", "branch" or "other"."""
    blocks = syntax.enclosing(*line)
    heads = (each for each in blocks if isinstance(each, (ast.If, ast.While)) and syntax.spans(each.test, line[1]))
    statement = next(heads, blocks[-1] if blocks else None)
    if isinstance(statement, ast.If):
        return "check" if isinstance(statement.body[-1], ast.Raise) else "branch"
    if any(isinstance(node, ast.IfExp) for node in (syntax.own_expressions(statement) if statement else ())):
        return "branch"
    return "check" if isinstance(statement, (ast.Assert, ast.While)) else "other"
