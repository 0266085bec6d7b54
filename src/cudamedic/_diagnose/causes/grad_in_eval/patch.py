"""Switches autograd off around an evaluation, and around no more than that."""

from collections.abc import Iterator

import libcst as cst

from ...edits import Candidate, Code, Edit, Fault, edits, gradient_path

_NO_GRAD = "torch.no_grad()"


def candidates(fault: Fault) -> Iterator[Candidate]:
    statement = fault.statement_at(fault.finding.location)
    if statement is None:
        return
    function = statement.scope
    loops = [loop for loop in statement.loops if not _trains(fault, loop)]
    # The function may serve training too, in a part of the job that has not run yet.
    callers = fault.calls(function.name) if function.name not in ("", "forward") else []
    idle = [call for call in callers if not gradient_path.backward_passes(fault, call)]
    is_shared = idle != callers
    changes = []
    if function.is_a(cst.FunctionDef) and function.name != "forward" and not (is_shared or _trains(fault, function)):
        changes.append((f"in `{function.name}`", edits.decorate(function, _NO_GRAD)))
    if is_shared and any(gradient_path.backward_passes(fault, call) for call in statement.find(cst.Call)):
        where = f"where the result of `{function.name}` is not trained"
        changes += [(where, edits.indent_under(call, _NO_GRAD)) for call in idle if call.count]
    else:
        changes += [("in the evaluation loop", edits.indent_under(loop, _NO_GRAD)) for loop in loops[-1:]]
        if statement.is_a(cst.BaseSmallStatement) and not (statement.loops and not loops and _has_modes(statement)):
            changes.append(("for this call", edits.indent_under(statement, _NO_GRAD)))
    models = (code for code in statement.own_expressions() if code.is_module and not code.value.container)
    if model := next(models, None):  # the code serves both training and evaluation
        manager = f"torch.set_grad_enabled({model.text}.training)"
        changes.append((f"while `{model.text}` is in evaluation mode", edits.indent_under(statement, manager)))
    for where, change in changes:
        yield Candidate(f"switch autograd off {where}", [change, *_idle_managers(function)], must_keep_gradients=True)


def _trains(fault: Fault, block: Code) -> bool:
    """By itself, or in a function of the user's that it calls."""
    called = {call.callee for call in block.find(cst.Call) if not call.receiver or call.receiver.text == "self"}
    trainers = {call.function_name for call in fault.calls("backward")}
    return bool(block.calls("backward", "grad") or called & trainers - {""})


def _has_modes(statement: Code) -> bool:
    """Whether its loop trains only under a condition, as one does that takes the phase as an argument."""
    loop = statement.loops[0]
    return all(call.statement.parent.parent != loop for call in loop.calls("backward"))


def _idle_managers(scope: Code) -> list[Edit]:
    """`torch.no_grad()` does nothing without `with`."""
    idle = (call for call in scope.calls("no_grad") if call.parent.is_a(cst.Expr) and call.scope == scope)
    return [edits.remove(call) for call in idle]
