"""Registers what a module holds, as a buffer, a parameter or a container of modules."""

from collections.abc import Iterator

import libcst as cst

from ...._core.facts import Holder, Tensor
from ...edits import Candidate, Code, Edit, Fault, devices, edits, tensors
from ..device_mismatch import patch as device_mismatch
from ..shared.placement import Misplaced


def candidates(fault: Fault) -> Iterator[Candidate]:
    misplaced = Misplaced.of(fault.failure)
    holder = misplaced.stray.holder if misplaced else None
    if misplaced and holder:
        assigned = fault.statement_at(holder.assigned or misplaced.stray.origin)
        in_scope = assigned.scope.find(cst.BaseExpression) if assigned else []
        values = [code for code in in_scope if _is_for(code, holder)]
        if any(_is_derived(fault, value) for value in values):
            fault.obstacles[holder.attribute] = (
                f"`{holder.attribute}` is computed from a weight, once: compute it in `forward` if it is to follow "
                "that weight, or make it an `nn.Parameter` if it is to be trained by itself"
            )
            return
        if values and holder.holds_modules and (frozen := _frozen_layer(fault, misplaced.stray.device)):
            yield from device_mismatch.candidates(fault)
            spelling = devices.spelling(fault, frozen, misplaced.partner.device)
            change = edits.call_on(frozen, devices.move_call(frozen, spelling))
            description = f"put the frozen {tensors.names([frozen])} on `{spelling}`, and leave it unregistered"
            yield Candidate(description, [change])
        if values:
            yield from _registering(fault, values, holder, misplaced.stray)
    yield from device_mismatch.candidates(fault)


def _frozen_layer(fault: Fault, device: str) -> Code | None:
    """One such as a teacher, which is kept in a list so that it is neither trained nor saved."""
    called = (code for frame in fault.frames() for code in frame if code.is_module)
    strays = [code for code in called if code.value.device == device and not code.value.container]
    return strays[-1] if strays and strays[-1].value.is_frozen else None


def _is_for(code: Code, holder: Holder) -> bool:
    target = code.assigned_to
    return bool(target and target.is_a(cst.Attribute) and target.name == holder.attribute and code.text != "None")


def _is_derived(fault: Fault, value: Code) -> bool:
    roots = fault.roots(value, lambda each: each.has_graph) if value.is_tensor and value.value.has_graph else []
    return any(root.is_a(cst.Attribute) for root in roots)


def _registering(fault: Fault, values: list[Code], holder: Holder, tensor: Tensor) -> Iterator[Candidate]:
    name, nn = holder.attribute, values[0].script.nn
    if holder.kind == "container":
        is_dict = values[0].is_a(cst.Dict, cst.DictComp) or values[0].callee.lower().endswith("dict")
        kind = ("Module" if holder.holds_modules else "Parameter") + ("Dict" if is_dict else "List")
        if holder.holds_modules or tensor.requires_grad:
            changes = [change for value in values for change in _container(value, f"{nn}.{kind}")]
            description = f"keep `{name}` in an `nn.{kind}`, so that it is moved, trained and saved"
            yield Candidate(description, changes, may_change_results=True)
        return
    moves = [change for value in values for change in devices.left_on_cpu(value)]
    if tensor.requires_grad:
        wrapped = [edits.replace(value, f"{nn}.Parameter({{}})") for value in values if not value.calls("Parameter")]
        description = f"make `{name}` a parameter, so that it is moved, trained and saved"
        yield Candidate(description, [*moves, *wrapped], may_change_results=True)
        return
    changes = [change for value in values for change in _buffer(value)]
    yield Candidate(f"register `{name}` as a buffer, so that it moves with its module", [*moves, *changes])
    yield Candidate(f"register `{name}` as a buffer, so that it moves with its module", changes)


def _container(value: Code, kind: str) -> list[Edit]:
    if value.text in ("[]", "{}", "list()", "dict()"):
        return [edits.replace(value, f"{kind}()")]
    # A list of lists needs the inner ones registered too.
    inner = [item for item in value.operands if item.is_a(cst.List, cst.ListComp) and item.is_module]
    lists = [edits.replace(item, f"{value.script.nn}.ModuleList({{}})") for item in inner]
    return [*devices.left_on_cpu(value), *lists, edits.replace(value, kind + "({})")]


def _buffer(value: Code) -> list[Edit]:
    """It is left out of the state dict, as it was before, so that the job's old checkpoints still load."""
    assignment = value.within(cst.Assign, cst.AnnAssign)
    target = value.assigned_to
    if assignment is None or target is None:
        return []
    if value.parent == assignment:
        call = f"{target.operands[0].text}.register_buffer({value.script.quote(target.name)}, {{}}, persistent=False)"
        return [edits.call_with_value(assignment, call)]
    lines = []
    for item in value.parent.parent.operands:  # of `self.mean, self.std = mean, std`
        held = item.assigned_to or item
        registered = f"self.register_buffer({item.script.quote(held.name)}, {item.text}, persistent=False)"
        lines.append(registered if item.is_tensor and held.text.startswith("self.") else f"{held.text} = {item.text}")
    return edits.replace_statement(assignment, "\n".join(lines))
