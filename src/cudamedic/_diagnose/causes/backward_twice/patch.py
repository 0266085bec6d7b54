"""Cuts the graph between steps. It never adds `retain_graph=True`, which only trades the error for a leak."""

from collections.abc import Iterator

import libcst as cst

from ...._core.facts import Place
from ...._core.source import variables
from ...edits import Candidate, Fault, edits, tensors
from ..shared import retained_edits


def candidates(fault: Fault) -> Iterator[Candidate]:
    failure, origin = fault.failure, fault.finding.origin
    old = failure.backward.old_graph if failure.backward else None
    statement = fault.statement_at(origin)
    if old is None or origin is None or statement is None or old.is_whole:
        return
    place, earlier = failure.place, old.earlier_backward
    if place and earlier and (earlier.file, earlier.line) != (place.file, place.line):
        made = fault.statement_at(old.call) or statement
        results = [code for code in made.own_expressions() if code.assigned_to and code.value.has_graph]
        uses = [use for code in results for use in fault.appearances(code) if made.line < use.line <= earlier.line]
        if uses and _steps_between(fault, earlier):
            description = (
                f"give the first loss a detached {tensors.names(uses)}, so that it does not train what made it"
            )
            yield Candidate(description, [tensors.here(use, "detach()") for use in uses], changes_results=True)
    elif not variables.is_before_loop(origin, failure.context.stack):
        for carrier in filter(None, (statement, fault.statement_at(old.call))):
            yield from retained_edits.detaching_state(fault, carrier)
    elif statement.is_a(cst.Assign):
        description = "compute it as a constant, with autograd off; what makes it is then not trained through it"
        yield Candidate(description, [edits.indent_under(statement, "torch.no_grad()")], changes_results=True)


def _steps_between(fault: Fault, earlier: Place) -> bool:
    """Two losses with no optimizer's step between them are more likely meant to be added."""
    time = max((code.time for code in fault.expressions_at(earlier)), default=0)
    return any(call.time > time for call in fault.calls("step"))
