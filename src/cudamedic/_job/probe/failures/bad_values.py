"""Describes a value that a kernel refuses, or would refuse if skipped values had not hidden it."""

from collections.abc import Callable
from dataclasses import replace

from ...._core import facts
from ... import extensions
from ...operators import assertions, host
from ...operators.assertions import Violation
from ...operators.intercept import Arguments, Operator
from ...operators.skipping.placeholders import Unknowns
from .. import frames
from ..loops.loaders import Loaders
from ..loops.samples import label_range
from .frame_reader import Inspector
from .nonfinite import NonFinites


class Violations:
    def __init__(self, inspector: Callable[[], Inspector], loaders: Loaders, non_finites: NonFinites) -> None:
        self._inspector = inspector
        self._loaders = loaders
        self._non_finites = non_finites

    def describe(self, operator: str, violation: Violation) -> facts.Assertion:
        rule, inspector = violation.rule, self._inspector()
        with host.plain_dispatch():
            values = host.lower(rule.values).flatten()
            distinct = len(values.unique())
            counts_up = rule.kind == "index" and len(values) > 2 and bool((values.diff() == 1).float().mean() > 0.8)
        scores = rule.subject if rule.kind == "label" else None
        dataset = self._loaders.latest.dataset()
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
            non_finite=self._non_finites.source_of(rule.values),
        )

    def foresee(self, operator: Operator, args: Arguments, unknowns: Unknowns) -> facts.Assertion | None:
        """Check the labels at their source, if skipped values will keep some of them from the loss."""
        if not extensions.label_sources:
            return None
        rule = next(assertions.rules_for(operator, args, {}))
        if unknowns.get(rule.values) is None:
            return None
        for labels in (labels for source in extensions.label_sources for labels in source()):
            if unknowns.get(labels) is None and (violation := assertions.check(rule._replace(values=labels))):
                return replace(self.describe(operator.name, violation), is_foreseen=True)
        return None


def _is_one_hot(position: frames.Position) -> bool:
    return "one_hot" in frames.place_of(*position).source
