"""Edits that turn binary cross-entropy on probabilities into the form that takes logits."""

from collections.abc import Iterator

import libcst as cst

from . import edits
from .code import Code
from .edits import Candidate, Edit
from .fault import Fault

_FOR_LOGITS = {"BCELoss": "BCEWithLogitsLoss", "binary_cross_entropy": "binary_cross_entropy_with_logits"}
_RESHAPES = ("view", "squeeze", "reshape", "flatten", "unsqueeze", "view_as", "float", "contiguous")


def loss_for_logits(fault: Fault) -> list[Edit]:
    """Changes the loss that the failing line calls."""
    failing = fault.failing_at(fault.failure.scene.place)
    calls = [failing, fault.birth_of(failing.operands[0])] if failing and failing.operands else []
    return [
        edits.rename_call(call, _FOR_LOGITS[call.callee])
        if call.receiver
        else edits.replace(
            call.part(call.node.func),
            f"{call.script.nn}.{'functional.' * call.callee.islower()}{_FOR_LOGITS[call.callee]}",
        )
        for call in calls
        if call.callee in _FOR_LOGITS
    ]


def without_sigmoid(fault: Fault) -> Iterator[Candidate]:
    given = [code for code in next(iter(fault.frames()), []) if code.is_tensor]
    loss = loss_for_logits(fault)
    if not given or not loss:
        return
    maker = fault.birth_of(given[0])
    while maker.callee in _RESHAPES and maker.receiver and fault.birth_of(maker.receiver) != maker:
        maker = fault.birth_of(maker.receiver)
    description = "use the form of the loss that includes the sigmoid"
    if maker == given[0] and (change := _unsquashed(fault, maker)):
        yield Candidate(description, [*loss, change])
    elif change := _unsquashed(fault, maker):
        others = "the model now gives logits, so apply `sigmoid` wherever else you need probabilities"
        yield Candidate(f"{description}; {others}", [*loss, change], changes_results=True)


def _unsquashed(fault: Fault, call: Code) -> Edit | None:
    if call.callee == "sigmoid" and not call.arguments:
        return edits.without_call(call)
    layer = fault.birth_of(call.operands[0]) if call.is_a(cst.Call) else call
    if call.callee == "sigmoid" or layer.callee == "Sigmoid":
        return edits.only_argument(call)
    last = layer.arguments[-1] if layer.callee == "Sequential" and layer.arguments else None
    return edits.drop_last_argument(layer) if last and last.callee == "Sigmoid" else None
