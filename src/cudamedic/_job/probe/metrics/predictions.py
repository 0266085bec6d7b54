"""Makes predictions agree with a share of the job's labels, for the metrics that it computes on the CPU.

Blind spot: labels that no variable of the user's holds when the predictions are copied.
"""

import ast
import contextlib
import functools
import math
import operator
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...._core.source import syntax
from ...operators import host
from ...operators.skipping.placeholders import ORDINARY, Placeholder, Unknowns, is_integral
from .. import frames
from ..tracking.tensor_origins import is_plain

_LABELS = re.compile(r"(?i)(^|_)(ys?|yb|t|gts?|true|truths?|masks?)(_|$)|label|target")
_NOT_LABELS = re.compile(r"(?i)attention|pred|ind(ex|ices)|(^|_)(id|idx|len|length)s?$")
_GOLDEN = (math.sqrt(5) - 1) / 2
_MAX_FRAMES = 2
_MAX_MEMBERS = 8
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def evenly_spread(first: int, shape: torch.Size) -> Tensor:
    """A number in [0, 1) for each position from `first` on. A rising bound passes them one by one."""
    positions = torch.arange(first, first + shape.numel(), dtype=torch.float64, device=host.CPU)
    return (positions * _GOLDEN).frac_().view(shape)


def write(destination: Tensor, placeholder: Placeholder, unknowns: Unknowns, first: int, accuracy: float) -> bool:
    """Whether labels were found that suit these predictions."""
    shape = destination.shape
    candidates = [parts for parts in _labels_at_hand(unknowns) if sum(map(len, parts)) == shape[0]]
    for parts in candidates:
        label_shape = torch.Size((shape[0], *parts[0].shape[1:]))
        class_axes = (1, len(shape) - 1) if len(shape) > 1 else ()
        axes = [axis for axis in class_axes if shape[:axis] + shape[axis + 1 :] == label_shape]
        is_alike = label_shape.numel() == shape.numel() and (placeholder.choices > 1 or placeholder == ORDINARY)
        if not is_alike and not (axes and is_integral(parts[0]) and destination.is_floating_point()):
            continue
        labels = torch.cat([host.lower(part) for part in parts])
        spread = evenly_spread(first, label_shape)
        if placeholder.choices > 1 and is_alike:
            destination.copy_(_classes(labels, placeholder.choices, spread < accuracy).reshape(shape))
        elif is_alike and destination.is_floating_point():
            target = labels.double().nan_to_num().clamp(0, 1)
            target = torch.where(spread < accuracy, target, 1 - target)
            destination.copy_((0.2 + 0.5 * target + 0.1 * spread).reshape(shape))
        elif is_alike or (scores := _scores(labels, shape, axes[0], placeholder, spread, accuracy)) is None:
            continue
        else:
            destination.copy_(scores)
        return True
    return False


def _classes(labels: Tensor, count: int, is_right: Tensor) -> Tensor:
    return (labels.long().clamp(0, count - 1) + ~is_right) % count


def _scores(
    labels: Tensor, shape: torch.Size, axis: int, placeholder: Placeholder, spread: Tensor, accuracy: float
) -> Tensor | None:
    count = shape[axis]
    scores = 0.25 + 0.25 * evenly_spread(0, shape)
    scores.scatter_(axis, _classes(labels, count, spread < accuracy).unsqueeze(axis), 0.75)
    if placeholder == ORDINARY:
        return scores
    chances = scores / scores.sum(axis, keepdim=True)
    return {1 / count: chances, math.log(1 / count): chances.log()}.get(placeholder.value)


def _labels_at_hand(unknowns: Unknowns) -> list[list[Tensor]]:
    """Each in the parts that the job has collected. The likeliest come first."""
    stack = [frame for frame in frames.upwards(sys._getframe()) if frames.is_users[frame.f_code.co_filename]]
    named, unnamed = [], []
    for frame in stack[:_MAX_FRAMES]:
        variables = frames.variables(frame)
        slices = _slices(frame.f_code.co_filename, frame.f_lineno, frame.f_globals | variables)
        for name, parts in (*slices, *_tensors(variables)):
            is_real = all(_is_real(part, unknowns) and part.shape[1:] == parts[0].shape[1:] for part in parts)
            if is_real and not _NOT_LABELS.search(name):
                if _LABELS.search(name):
                    named.append(parts)
                elif is_integral(parts[0]):
                    unnamed.append(parts)
    return named + unnamed


def _is_real(value: Any, unknowns: Unknowns) -> bool:
    return is_plain(value) and value.dim() > 0 and not value.is_complex() and unknowns.get(value) is None


def _tensors(variables: dict[str, Any]) -> Iterator[tuple[str, list[Tensor]]]:
    for name, value in variables.items():
        if type(value) is Tensor:
            yield name, [value]
        elif type(value) is dict and len(value) <= _MAX_MEMBERS:
            yield from ((str(key), [member]) for key, member in value.items() if type(member) is Tensor)
        elif type(value) in (list, tuple) and value and type(value[-1]) is Tensor:
            yield name, list(value) if _LABELS.search(name) else [value[-1]]


def _slices(file: str, line: int, variables: dict[str, Any]) -> Iterator[tuple[str, list[Tensor]]]:
    """Such as `labels[start : start + size]`, which the job is about to take."""
    for name, bounds in _slices_near(file, line):
        if type(whole := variables.get(name)) is Tensor and is_plain(whole) and whole.dim():
            with contextlib.suppress(KeyError, TypeError):  # a bound is more than arithmetic on integers
                start, end = (bound and _number(bound, variables) for bound in (bounds.lower, bounds.upper))
                yield name, [whole[start:end]]


@functools.lru_cache(maxsize=256)
def _slices_near(file: str, line: int) -> list[tuple[str, ast.Slice]]:
    nodes = (node for block in syntax.enclosing(file, line)[-2:][:1] for node in ast.walk(block))
    taken = (node for node in nodes if isinstance(node, ast.Subscript) and node.lineno >= line)
    return [
        (node.value.id, node.slice)
        for node in taken
        if isinstance(node.value, ast.Name) and isinstance(node.slice, ast.Slice) and node.slice.step is None
    ]


def _number(node: ast.expr, variables: dict[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return _ARITHMETIC[type(node.op)](_number(node.left, variables), _number(node.right, variables))
    return int.__index__(variables[node.id] if isinstance(node, ast.Name) else getattr(node, "value", None))  # type: ignore[arg-type]
