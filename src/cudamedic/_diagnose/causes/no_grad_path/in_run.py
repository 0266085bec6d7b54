import ast
import re

from ...._core import wording
from ...._core.facts import Failure, Place
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.source import flow, syntax
from . import CAUSE

_CUTS_GRAPH = re.compile(
    r"\.(detach|item|numpy|tolist|argmax|argmin|long|int|bool)\(|\.data\b|torch\.(tensor|Tensor|FloatTensor|argmax)\("
    r"|\b(Variable|float)\((?!\))|torch\.max\(.*\)\[1\]|^_, \w+ = .*max\(|[^-=<>] (==|>|<|>=|<=) "
)
_SWITCHES_OFF = r"no_grad|inference_mode|set_grad_enabled\((?!True)"
_FREEZES = r"requires_grad *= *False|requires_grad_\(False|\.freeze\("
_WRONG = ("`loss.requires_grad_()` or `Variable(loss, requires_grad=True)`: the error goes, and nothing is trained",)


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None or not re.search(r"does not require grad|not have been used in the graph", failure.message):
        return None
    why, origin, fix = _where_it_ends(failure)
    evidence = (*wording.circumstances(failure.context), wording.message(failure))
    headline = f"there is no graph to go backward through: {why}"
    return Finding(CAUSE.id, headline, failure.place, origin, evidence, (fix,), wrong_advice=_WRONG)


def _where_it_ends(failure: Failure) -> tuple[str, Place | None, Fix]:
    fact, place = failure.backward, failure.place
    files = [line.file for line in reversed(failure.context.stack)]
    if "differentiated" in failure.message:
        fix = Fix("call `requires_grad_()` on the input before the forward pass, and pass that very tensor")
        return "the result does not derive from the tensor that it is differentiated by", None, fix
    if fact and not fact.has_trained_weights:
        fix = Fix("unfreeze the layers that are to be trained, or add the new head after freezing", "requires_grad_()")
        return "every weight is frozen", wording.first_line(files, _FREEZES), fix
    if fact and not fact.last_call_had_grad_enabled and not _cut_in(place):
        switch = _switch_around(fact.last_call) or wording.first_line(files, r"set_grad_enabled\(False")
        origin = switch or fact.last_call
        return "autograd is off while the model runs", origin, Fix("keep `no_grad` to evaluation, and frozen parts")
    if fact and not fact.last_call_returned_graph and fact.last_call_had_grad_enabled:
        if checkpointed := wording.first_line(files, r"checkpoint(_sequential)?\(|gradient_checkpointing"):
            fix = Fix("the reentrant form needs an input that requires grad: use the other", "use_reentrant=False")
            return "a checkpointed block gets no input that requires grad", checkpointed, fix
        fix = Fix("look in its `forward` for `detach`, `no_grad`, `argmax`, or layers that are all frozen")
        return "the model's output has none", wording.first_line(files, _FREEZES) or fact.last_call, fix
    fix = Fix("give the loss the model's raw output, and keep it a tensor: join parts with `torch.stack` or `sum`")
    if cut := _cut_in(place):
        return f"`{cut[1].strip('.( ')}` at {wording.at(cut[0])} cuts it", cut[0], fix
    return "the loss does not derive from any trained weight", _switch_around(place), fix


def _cut_in(place: Place | None) -> tuple[Place, str] | None:
    for line in flow.feeding(place) if place else ():
        if match := _CUTS_GRAPH.search(line.source.partition("#")[0]):
            return line, match[0]
    return None


def _switch_around(place: Place | None) -> Place | None:
    for block in syntax.enclosing(place.file, place.line) if place else ():
        for switch in getattr(block, "items", None) or getattr(block, "decorator_list", []):
            if place and re.search(_SWITCHES_OFF, ast.unparse(switch)):
                return syntax.place(place.file, getattr(switch, "context_expr", switch).lineno)
    return None
