"""Tells tails.py of the sizes in the job's code: of a part of an array, of its distinct values, of a loop's tries."""

import ast
import functools
import math
import numbers
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...._core.source import syntax
from ... import private_torch
from ...operators import host
from ...probe import frames
from ...probe.loops.iterators import Loop
from ...probe.tracking.tensor_origins import is_plain
from .tails import Kind, Size, Tails
from .traits import is_instance

_MOST_NUMBERS = 4096  # of an array, by which to tell whether it has changed
_GIVE_SIZE = {"bincount": "minlength", "one_hot": "num_classes"}


class VaryingSizes:
    def __init__(self, tails: Tails) -> None:
        self._tails = tails
        self.is_skipped: Callable[[Any], bool] = lambda _value: False

    def note_part(self, frame: FrameType, whole: Any, index: Any, part: Any) -> None:
        """By a mask, a slice or indices. Each shape of the whole counts apart, so that only the index moves a size."""
        if issubclass(type(index), numbers.Integral):
            return
        if not ((outer := _shape_of(whole)) and (shape := _shape_of(part))):
            return
        if frames.is_in_loader(frame) or any(map(self.is_skipped, index if type(index) is tuple else [index])):
            return
        place, what = frames.instruction_of(frame), f"what {frames.shown_at(frame)} takes"
        keeps_all = _is_mask(index) and shape[0] == math.prod(index.shape)
        is_by_values = keeps_all and frames.is_users[frame.f_code.co_filename]
        for axis, size in enumerate(shape):
            contents = functools.partial(self._hash_of, whole) if is_by_values and not axis else None
            self._tails.note(Size(place, axis, what, Kind.PART, whole=outer), size, contents)

    def note_distinct(self, frame: FrameType, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """A call of `unique`, `set` or their like, whose result's size goes by the values that it is given."""
        name, owner = function.__name__, getattr(function, "__self__", None)
        operands = (owner, *args) if _shape_of(owner) else args
        if not operands or self.is_skipped(operands[0]) or frames.is_in_loader(frame):
            return
        found = result[0] if type(result) is tuple else result
        if issubclass(type(found), (set, frozenset, dict)):
            size, values = len(found), found
        elif shape := _shape_of(found):
            size, values = shape[-1 if name == "one_hot" else 0], operands[0]
        else:
            return
        asked = (*operands[1:], kwargs.get(_GIVE_SIZE[name])) if name in _GIVE_SIZE else ()
        if not any(isinstance(each, numbers.Integral) and each == size for each in asked):
            distinct = Size(
                frames.instruction_of(frame), 0, f"what `{name}` gives at {frames.shown_at(frame)}", Kind.PART
            )
            self._tails.note(distinct, size, functools.partial(self._hash_of, values))

    def note_tries(self, loop: Loop) -> None:
        """A loop that may be left early has ended. To run out counts as one try more."""
        file, line, _ = loop.site
        if loop.tries or _indexes_by_its_count(file, line):
            size = Size(loop.site, 0, f"the loop at {frames.shown((file, line))}", Kind.TRIES, loop.tries)
            self._tails.note(size, loop.position + loop.has_run_out)

    def _hash_of(self, array: Any) -> int | None:
        if issubclass(type(array), (set, frozenset, dict)):
            return hash(frozenset(key for key in array if type(key) in (int, str)))
        if is_plain(array) and not array.is_meta and not self.is_skipped(array):
            with private_torch.no_torch_function(), host.plain_dispatch():
                return hash(str(host.lower(array).reshape(-1)[:_MOST_NUMBERS].tolist()))
        return hash(array.flat[:_MOST_NUMBERS].tobytes()) if is_instance(array, "numpy", "ndarray") else None


@functools.cache
def _indexes_by_its_count(file: str, line: int) -> bool:
    """As an episode does that fills a buffer."""
    nodes = [node for loop in syntax.enclosing(file, line)[-1:] for node in ast.walk(loop)]
    counts = {syntax.dotted_name(node.target) for node in nodes if isinstance(node, (ast.AugAssign, ast.For))}
    indices = (part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice))
    return any(counts.intersection(filter(None, map(syntax.dotted_name, indices))))


def _shape_of(value: Any) -> tuple[int, ...]:
    if type(value) in (list, str):
        return (len(value),)
    return tuple(value.shape) if is_plain(value) or is_instance(value, "numpy", "ndarray") else ()


def _is_mask(index: Any) -> bool:
    return (is_plain(index) or is_instance(index, "numpy", "ndarray")) and str(index.dtype).endswith("bool")
