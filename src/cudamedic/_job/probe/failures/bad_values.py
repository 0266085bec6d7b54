"""Describes a value that a kernel refuses, or would refuse in the part of a loop that was cut."""

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ...._core import facts
from ...._core.facts.faults import Sample
from ...._core.source import syntax, variables
from ... import extensions
from ...operators import assertions, host
from ...operators.assertions import Violation
from ...operators.intercept import Arguments, Operator
from ...operators.skipping.placeholders import Unknowns
from .. import frames
from ..loops.loaders import Loaders
from ..loops.samples import Samples, label_range
from ..tracking.tensor_origins import Line, is_plain
from .frame_reader import Inspector
from .nonfinite import NonFinites

_MOVES = {"to", "cuda", "long", "contiguous"}


class Violations:
    def __init__(
        self, inspector: Callable[[], Inspector], loaders: Loaders, samples: Samples, non_finites: NonFinites
    ) -> None:
        self._inspector = inspector
        self._loaders = loaders
        self._samples = samples
        self._non_finites = non_finites
        self._foreseen_lines: set[Line | None] = set()

    def describe(self, operator: str, violation: Violation) -> facts.Assertion:
        rule, inspector = violation.rule, self._inspector()
        with host.plain_dispatch():
            values = host.lower(rule.values).flatten()
            distinct = len(values.unique())
            counts_up = rule.kind == "index" and len(values) > 2 and bool((values.diff() == 1).float().mean() > 0.8)
        scores = rule.subject if rule.kind == "label" else None
        dataset = self._loaders.latest.dataset()
        is_data = rule.kind == "label" or (rule.kind == "index" and not counts_up)
        if operator == "scatter" and any(map(_is_one_hot, frames.current())):
            operator = "one_hot"
        return facts.Assertion(
            kind=rule.kind,
            operator=operator,
            condition=rule.condition,
            value=violation.first_value,
            position=violation.first_position,
            count=violation.count,
            low=rule.low,
            high=rule.high,
            smallest=violation.smallest,
            largest=violation.largest,
            values=inspector.describe(rule.values),
            context=inspector.context(),
            subject=None if rule.subject is None else inspector.describe(rule.subject),
            dimension=rule.dimension,
            counts_up=counts_up,
            distinct=distinct,
            dataset_labels=None if scores is None else label_range(dataset, violation.first_value, rule.exempt),
            head=None if scores is None else inspector.models.head(scores, int(rule.high) + 1),
            sample=self._samples.holding(rule.values, violation.first_position) if is_data else None,
            non_finite=self._non_finites.source_of(rule.values),
        )

    def foresee(
        self, operator: Operator, args: Arguments, unknowns: Unknowns, *, is_cutting: bool
    ) -> facts.Assertion | None:
        """Check the labels at their source, if a cut or skipped values will keep some of them from the loss."""
        rule = next(assertions.rules_for(operator, args, {}))
        is_skipped = unknowns.get(rule.values) is not None
        if not is_skipped:
            if not is_cutting or (line := frames.user_line(sys._getframe())) in self._foreseen_lines:
                return None
            self._foreseen_lines.add(line)
        annotations = (labels for source in extensions.label_sources for labels in source())
        for labels in annotations if is_skipped else _sliced_tensors(rule.values):
            if unknowns.get(labels) is None and (violation := assertions.check(replace(rule, values=labels))):
                fact = self.describe(operator.name, violation)
                if is_skipped:
                    return replace(fact, unmet_because="skipped", sample=None)
                whole = label_range(torch.utils.data.TensorDataset(labels), violation.first_value, rule.exempt)
                return replace(fact, unmet_because="cut", dataset_labels=whole, sample=Sample(fact.position[0]))
        return None


def _is_one_hot(position: frames.Position) -> bool:
    return "one_hot" in frames.place_of(*position).source


def _sliced_tensors(batch: Tensor) -> Iterator[Tensor]:
    """The vectors of integers that reach the running line as `labels[batch]`, moved but not otherwise changed."""
    own = [(frame, line) for frame, line in frames.current() if frames.is_users[frame.f_code.co_filename]]
    for frame, line in own[-1:]:
        file = frame.f_code.co_filename
        calls = [node for node in _expressions(file, line) if isinstance(node, ast.Call) and len(node.args) > 1]
        for target in (_unmoved(call.args[1]) for call in calls):
            if isinstance(target, ast.Name):
                assigned = syntax.assignment_before(file, line, target.id)
                is_changed = assigned is None or variables.adding([file], target.id)
                target = None if assigned is None or is_changed else _assigned_value(assigned, target.id)
            if isinstance(target, ast.Subscript) and (name := syntax.dotted_name(target.value)):
                value = frames.look_up(frame, name)
                if is_plain(value) and value.dim() == 1 and not value.is_floating_point():
                    with host.plain_dispatch():
                        is_source = torch.isin(host.lower(batch), host.lower(value).long()).all()
                    if is_source and len(value) > batch.numel():
                        yield value


def _expressions(file: str, line: int) -> list[ast.AST]:
    return [node for statement in syntax.enclosing(file, line)[-1:] for node in syntax.own_expressions(statement)]


def _assigned_value(place: facts.Place, name: str) -> ast.AST | None:
    statement = syntax.enclosing(place.file, place.line)[-1]
    if not isinstance(statement, ast.Assign):
        return None
    target, value = statement.targets[0], statement.value
    is_unpacked = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
    pairs = zip(target.elts, value.elts, strict=False) if is_unpacked else [(target, value)]  # type: ignore[attr-defined]
    return next((_unmoved(value) for target, value in pairs if syntax.dotted_name(target) == name), None)


def _unmoved(node: ast.AST) -> ast.AST | None:
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MOVES:
        node = node.func.value
    return node
