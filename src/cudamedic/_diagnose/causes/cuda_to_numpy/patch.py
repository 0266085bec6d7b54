"""Copies the tensor to the CPU before NumPy gets it."""

from collections.abc import Iterator

import libcst as cst

from ...edits import Candidate, Code, Fault, edits, gradient_path, tensors
from ..shared.retained_edits import additions, to_cpu


def candidates(fault: Fault) -> Iterator[Candidate]:
    if dropped := tensors.dropped_results(fault, "cpu"):
        yield Candidate("keep the tensor that `.cpu()` returns", list(map(edits.keep_result, dropped)))
    for frame in fault.frames()[:2]:
        found = [code for code in frame if code.has_gpu_tensors]
        if not found:
            continue
        if obstacle := _lost_gradient(fault, found) or _lost_writes(fault, found):
            fault.obstacles["numpy"] = obstacle
            return
        description = f"copy {tensors.names(found)} to the CPU for NumPy"
        kept = {code: _kept_in(fault, code) for code in found if code.value.container}
        if kept and all(kept.values()):
            items = list(dict.fromkeys(item for code in found for item in kept.get(code, [code])))
            stores = f"store {tensors.names(items)} on the CPU, for NumPy"
            as_numbers = [tensors.here(item, to_cpu(item) if item.value.dimensions else "item()") for item in items]
            yield Candidate(stores, as_numbers)
            yield Candidate(stores, [tensors.here(item, to_cpu(item)) for item in items])
        yield Candidate(description, [tensors.here(code, to_cpu(code)) for code in found])
        if not any(code.method_call and code.method_call.callee == "numpy" for code in found):
            births = list(dict.fromkeys(map(fault.birth_of, found)))
            if not kept:  # several lines may convert it
                yield Candidate(description, [tensors.from_here_on(code, to_cpu(code)) for code in births])
            yield Candidate(description, [tensors.here(code, f"{to_cpu(code)}.numpy()") for code in found])


def _lost_gradient(fault: Fault, given: list[Code]) -> str | None:
    tracked = [code for code in given if code.value.has_graph]
    if fault.failing and tracked and gradient_path.backward_passes(fault, fault.failing):
        return (
            f"what NumPy makes of {tensors.names(tracked)} goes into the loss, and no gradient comes back through "
            "NumPy: compute it with torch, or write `.detach().cpu()` if it is meant as a constant"
        )
    return None


def _lost_writes(fault: Fault, given: list[Code]) -> str | None:
    """On the CPU, `numpy()` shares the tensor's memory."""
    for code in given:
        call = code.method_call
        if call is None or call.callee != "numpy":
            continue
        name = (call.assigned_to or call).text
        stores = (each.operands[0] for each in call.scope.find(cst.Assign, cst.AugAssign) if each.line >= call.line)
        written = [each for each in stores if each.is_a(cst.Subscript) and each.operands[0].text == name]
        source = fault.birth_of(code.receiver) if code.callee == "detach" and code.receiver else code
        tensor = code.receiver or code
        if written and (source.is_a(cst.Attribute) or any(gradient_path.reads_after(tensor, written[0]))):
            return (
                f"line {written[0].line} writes to the array, which in a copy on the CPU would not reach "
                f"{tensors.names([code])}: write to the tensor itself, or copy it with `.cpu()` if that is meant"
            )
    return None


def _kept_in(fault: Fault, container: Code) -> list[Code]:
    """The expressions that fill it, under any of the names that it has had."""
    birth = fault.birth_of(container)
    if birth.is_tensor and birth.parent.is_a(cst.ListComp):
        return [birth]
    uses = [container, *fault.appearances(container)]
    stored = (code.parent.parent.receiver for code in uses if code.given_to == "append")
    holders = [*(code for code in uses if code.value.container), *filter(None, stored)]
    names = dict.fromkeys(code.name for code in holders if code.name)
    return [item for name in names for item in additions(fault, name)]
