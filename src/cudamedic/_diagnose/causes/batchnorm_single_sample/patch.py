"""Drops the last batch of one, or puts the model in evaluation mode while it predicts."""

from collections.abc import Iterator

import libcst as cst

from ...edits import Candidate, Code, Fault, devices, edits, loaders, settings

_CONVERSIONS = {"tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor", "stack", "float", "half", "to", "cuda"}
_CONVERSIONS |= {"view", "reshape", "flatten", "unsqueeze", "permute", "transpose", "size"}


def candidates(fault: Fault) -> Iterator[Candidate]:
    context, described = fault.failure.context, fault.failure.loader
    calls = [call for place in context.stack if (call := fault.failing_at(place)) and _model_of(call)]
    outer = calls[0] if calls else None
    block = next(iter(outer.loops), outer.scope) if outer else None
    # A function with no backward pass of its own may still be a step of training, as `training_step` is.
    is_prediction = not context.has_grad_enabled or bool(block and outer and not _trains(block, outer))
    loader = loaders.failing_loader(fault) if context.is_in_loaders_loop else None
    if outer and is_prediction:
        yield from _evaluating(fault, outer)
    when = _when_training(fault, loader) if loader else None
    if loader and when and described and described.batch_size != 1 and not (outer and is_prediction):
        change = loaders.set_option(fault, loader, "drop_last", when)
        yield Candidate("drop the last batch of each epoch, which is too short", [change], changes_results=True)
    if outer is None:
        return
    if loader and described and described.batch_size == 1 and not is_prediction:
        given = loader.keyword("batch_size")
        ones = [code for code in (settings.literals_behind(fault, given) if given else ()) if code.literal == 1]
        changes = [edits.replace(code, "2") for code in ones] or [edits.set_keyword(loader, "batch_size", "2")]
        yield Candidate("train on batches of 2, the fewest that have a variance", changes, changes_results=True)
    elif outer.count and not is_prediction:
        yield from _skipping(fault, _model_of(outer) if loader and not when else None)
    if not is_prediction:
        yield from _evaluating(fault, outer)


def _when_training(fault: Fault, loader: Code) -> str | None:
    """The value for `drop_last`. A line that makes the loaders for evaluation too must leave them all their samples."""
    data = {name.text for given in loader.operands[1:] for name in given.find(cst.Name)}
    around = (code.part(getattr(code.node, "for_in", code.node)) for code in loader.ancestors())
    loops = [each for each in around if each.is_a(cst.For, cst.CompFor)]
    over_data = [each for each in loops if data & {name.text for name in each.part(each.node.target).unpacked()}]
    rounds = [each for each in over_data if not each.part(each.node.iter).calls("range", "split")]
    has_callers = loader.function_name != "" and len(fault.calls(loader.function_name)) > 1
    shuffles = loader.keyword("shuffle")
    if not (rounds or has_callers):
        return "True"
    if shuffles and shuffles.text not in ("True", "False"):
        return shuffles.text
    for each in rounds:
        names = [code for code in each.part(each.node.iter).unpacked() if str(code.literal).startswith("train")]
        if names and isinstance(each.node.target, cst.Name):
            return f"{each.node.target.value} == {names[0].text}"
    flags = (name for name in loader.scope.parameters if name.removeprefix("is_") in ("train", "training"))
    return next(flags, None)


def _model_of(call: Code) -> Code | None:
    return next((code for code in call.operands[:1] if code.is_module), None)


def _trains(block: Code, call: Code) -> bool:
    if call.function_name == "__init__" or "no_grad" in call.statement.parent.parent.text.partition(":")[0]:
        return False
    later = (code for code in block.calls("backward") if code.line >= call.line and code.scope == call.scope)
    return any(later) or any(word in call.function_name for word in ("train", "loss", "step"))


def _evaluating(fault: Fault, call: Code) -> Iterator[Candidate]:
    """Never for a call that is trained, since the job would then learn with frozen statistics."""
    model = (_model_of(call) or call).text
    passes = [code for code in call.ancestors() if code.scope == call.scope and code.is_a(cst.For, cst.While, cst.With)]
    block = [call.statement, *(code for code in passes if not code.calls("backward", "step"))][-1]
    if fault.failure.context.has_grad_enabled and _is_trained(call):
        return
    # A function that only predicts may be called in either mode.
    is_mode_known = not call.function_name or call.function_name == "__init__" or call.scope.calls("backward", "train")
    note, mode = ("", "") if is_mode_known else (f"was_training = {model}.training\n", "was_training")
    changes = [edits.insert_before(block, f"{note}{model}.eval()")]
    is_last = not block.loops and block.scope.is_a(cst.Module)
    is_last = is_last and not any(code.line > block.line for code in block.script.root.calls("backward", "fit"))
    returned = [code for code in block.find(cst.Return) if code.scope == call.scope]
    if returned and returned[0].node.value is not None:
        value = returned[0].operands[0]
        changes += edits.replace_statement(value, f"result = {value.text}\n{model}.train({mode})\nreturn result")
    elif not is_last:
        changes.append(edits.insert_after(block, f"{model}.train({mode})"))
    yield Candidate(f"put `{model}` in evaluation mode while it predicts", changes, changes_results=True)


def _is_trained(call: Code) -> bool:
    """Whether the statement's result leads to a backward pass in the same block."""
    names = {code.name for target in call.statement.find(cst.AssignTarget) for code in target.find(cst.Name)}
    block = next(iter(call.loops), call.scope)
    for statement in (code for code in block.find(cst.SimpleStatementLine) if code.line >= call.line):
        if statement == call.statement or names & {code.name for code in statement.find(cst.Name)}:
            if statement.calls("backward"):
                return True
            if not statement.calls("item", "argmax", "detach", "numpy"):
                names |= {code.name for target in statement.find(cst.AssignTarget) for code in target.find(cst.Name)}
    return False


def _skipping(fault: Fault, model: Code | None) -> Iterator[Candidate]:
    """For batches that the job slices itself. With a model, the loop may serve evaluation too."""
    for place in reversed(fault.failure.context.stack):
        failing = fault.failing_at(place)
        batches = [code for code in fault.operands_at(place) if code.is_tensor and code.value.dimensions]
        if failing is None or not failing.loops or not batches or failing.is_in_model:
            continue
        description = "leave out the last batch when it has only one sample"
        starts = failing.loops[0].part(failing.loops[0].node.iter) if failing.loops[0].is_a(cst.For) else None
        if starts and starts.callee == "range" and len(starts.arguments) == 3:
            yield Candidate(description, [edits.replace(starts.arguments[1], "{} - 1")], changes_results=True)
        batch = batches[0].receiver if devices.is_move(batches[0]) and batches[0].receiver else batches[0]
        if any(call.callee not in _CONVERSIONS for call in batch.find(cst.Call)):  # the guard would call it again
            return
        guard = f"if {f'{model.text}.training and ' if model else ''}len({batch.text}) < 2:\n    continue"
        yield Candidate(description, [edits.insert_before(failing, guard)], changes_results=True)
        return
