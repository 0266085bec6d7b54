"""Edits that turn binary cross-entropy on probabilities into the form that takes logits."""

from collections.abc import Iterator

import libcst as cst

from ...edits import Candidate, Code, Edit, Fault, edits, tensors

_FOR_LOGITS = {"BCELoss": "BCEWithLogitsLoss", "binary_cross_entropy": "binary_cross_entropy_with_logits"}
_RESHAPES = ("view", "squeeze", "reshape", "flatten", "unsqueeze", "view_as", "float", "contiguous")
_ACTIVATIONS = ("sigmoid", "softmax", "log_softmax", "logsoftmax", "logsigmoid", "tanh", "relu", "exp", "softplus")
_TRAITS = ("size", "shape", "dim", "device", "dtype", "numel")


def _failing_loss(fault: Fault) -> tuple[Code, Code] | None:
    """The call that failed, and the scores that it was given."""
    failing = fault.failing
    given = [code for code in fault.operands if code.is_tensor]
    return (failing, given[0]) if failing and failing.is_a(cst.Call) and given else None


def _loss_for_logits(fault: Fault, failing: Code) -> list[Edit]:
    return [
        edits.rename_call(call, _FOR_LOGITS[call.callee])
        if call.receiver
        else edits.replace(
            call.part(call.node.func),
            f"{call.script.nn}.{'functional.' if call.callee.islower() else ''}{_FOR_LOGITS[call.callee]}",
        )
        for call in (failing, fault.birth_of(failing.operands[0]))
        if call.callee in _FOR_LOGITS
    ]


def _forms_of(fault: Fault, scores: Code) -> list[Code]:
    """Where the scores were made, and before that whatever they are a reshaping of."""
    forms = [fault.birth_of(scores)]
    while forms[-1].callee in _RESHAPES and forms[-1].receiver and fault.birth_of(forms[-1].receiver) not in forms:
        forms.append(fault.birth_of(forms[-1].receiver))
    return forms


def _is_activated(fault: Fault, scores: Code, depth: int = 3) -> bool:
    """Whether they come from a sigmoid or the like, perhaps by way of some arithmetic."""
    maker = _forms_of(fault, scores)[-1]
    is_product = isinstance(getattr(maker.node, "operator", None), cst.MatrixMultiply)
    if maker.is_a(cst.BinaryOperation, cst.Subscript) and not is_product:
        return depth > 0 and any(_is_activated(fault, part, depth - 1) for part in maker.operands if part.is_tensor)
    layer = _layer_of(fault, maker)
    last = layer.arguments[-1] if layer.callee == "Sequential" and layer.arguments else layer
    return maker.callee.lower() in _ACTIVATIONS or last.callee.lower() in _ACTIVATIONS


def _layer_of(fault: Fault, call: Code) -> Code:
    """The call that made the module which is called; or else the call itself."""
    is_layer = call.is_a(cst.Call) and call.operands[0].is_module
    layer = fault.birth_of(call.operands[0]) if is_layer else call
    return layer if layer.is_a(cst.Call) else call


def _losses_on_logits(fault: Fault) -> list[Code]:
    """The calls that ran."""
    made = [call for call in fault.calls("BCEWithLogitsLoss") if call.count]
    used = (code.parent for call in made for code in fault.appearances(call))
    calls = [call for call in used if call.is_a(cst.Call) and call.operands[0].is_module]
    return [call for call in (*calls, *fault.calls(_FOR_LOGITS["binary_cross_entropy"])) if call.count]


def _scores_of(loss: Code) -> list[Code]:
    return [code for code in loss.operands if code.is_tensor][:1]


def _squashes_twice(after: Fault) -> str | None:
    for loss in _losses_on_logits(after):
        if any(_is_activated(after, scores) for scores in _scores_of(loss)):
            return f"the loss at line {loss.line} is given probabilities, and would apply the sigmoid to them again"
    return None


def _misreads_logits(after: Fault) -> str | None:
    """Whatever else read the probabilities would get logits."""
    losses = _losses_on_logits(after)
    forms = [form for loss in losses for scores in _scores_of(loss) for form in _forms_of(after, scores)]
    layers = [form.operands[0] for form in forms if form.is_a(cst.Call) and form.operands[0].is_module]
    forms += [use.parent for layer in layers for use in after.appearances(layer) if use.parent.is_tensor]
    for form in forms:
        for use in after.appearances(form):
            user = use.method_call or use.within(cst.BaseExpression, cst.BaseSmallStatement) or use
            if user.callee in _RESHAPES:
                forms += [user] if user not in forms else []
            elif not (user in losses or user.is_a(cst.Return, cst.Assign) or (user.callee or user.name) in _TRAITS):
                return f"line {use.line} reads the probabilities too"
    return _squashes_twice(after)


def for_raw_scores(fault: Fault) -> Iterator[Candidate]:
    """For a loss that takes probabilities, and was given something else."""
    found = _failing_loss(fault)
    if found is None or _is_activated(fault, found[1]):
        return
    failing, scores = found
    description = "these are logits, so use the form of the loss that takes them"
    yield Candidate(description, _loss_for_logits(fault, failing), changes_results=True, objection=_squashes_twice)
    # Other lines give the same loss probabilities.
    description = f"{tensors.names([scores])} gives logits, so pass them through a sigmoid"
    yield Candidate(description, [edits.call_on(scores, "sigmoid()")], changes_results=True)


def under_autocast(fault: Fault) -> Iterator[Candidate]:
    found = _failing_loss(fault)
    if found is None:
        return
    failing, scores = found
    maker, loss = _forms_of(fault, scores)[-1], _loss_for_logits(fault, failing)
    if loss and (change := _unsquashed(fault, maker)):
        description = "use the form of the loss that includes the sigmoid"
        is_model = maker.scope != scores.scope or maker.callee != "sigmoid"
        if is_model:
            description += "; the model now gives logits, so apply `sigmoid` wherever else you need probabilities"
        yield Candidate(description, [*loss, change], changes_results=is_model, objection=_misreads_logits)
    yield from _in_float32(failing, scores)


def _in_float32(failing: Code, scores: Code) -> Iterator[Candidate]:
    """The model itself must stay under autocast."""
    statement = failing.statement
    models = [code for code in statement.find(cst.Call) if code.operands[0].is_module and code != failing]
    if not statement.is_a(cst.SimpleStatementLine) or not all(map(scores.holds, models)):
        return
    halves = [code for code in failing.operands if code.is_tensor and code.value.dtype != "float32"]
    changes = [edits.call_on(code, "float()") for code in halves if not models or code != scores]
    if models:
        name = "probabilities" + ("_" if "probabilities" in failing.script.text else "")
        changes += [edits.insert_before(failing, f"{name} = {scores.text}"), edits.replace(scores, f"{name}.float()")]
    changes.append(edits.indent_under(failing, f"torch.autocast({failing.script.quote('cuda')}, enabled=False)"))
    yield Candidate("compute the loss in float32, outside autocast, so that the probabilities can stay", changes)


def _unsquashed(fault: Fault, call: Code) -> Edit | None:
    if call.callee == "sigmoid" and not call.arguments:
        return edits.without_call(call)
    layer = _layer_of(fault, call)
    if call.callee == "sigmoid" or layer.callee == "Sigmoid":
        return edits.only_argument(call)
    last = layer.arguments[-1] if layer.callee == "Sequential" and layer.arguments else None
    return edits.drop_last_argument(layer) if last and last.callee == "Sigmoid" else None
