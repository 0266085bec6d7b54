"""Keeps a step's results without their graphs."""

from collections.abc import Iterator

from ...edits import Candidate, Fault, edits
from ..shared import retained, retained_edits


def candidates(fault: Fault) -> Iterator[Candidate]:
    growth = retained_edits.growth_of(fault)
    if growth is None:
        return
    statement = fault.statement_at(retained.kept_at(growth))
    is_chain = growth.referrer is None or growth.referrer.form == "chain"
    state = list(retained_edits.detaching_state(fault, statement)) if statement and is_chain else []
    # With `retain_graph` the state's graph is in use, so it is the state that must be cut, and not what goes into it.
    is_retained = bool(fault.scripts("retain_graph"))
    yield from state if is_retained else []
    yield from retained_edits.storing_less(fault, growth)
    if growth.referrer and growth.referrer.name in fault.obstacles:
        return
    yield from state
    if statement and is_chain:
        change = edits.indent_under(statement, "torch.no_grad()")
        yield Candidate("update it with autograd off", [change], must_keep_gradients=True)
