"""Copies the tensor to the CPU before NumPy gets it."""

from collections.abc import Iterator

import libcst as cst

from ..._fix import edits, keeping, tensors
from ..._fix.code import Code
from ..._fix.edits import Candidate
from ..._fix.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    if dropped := tensors.dropped_results(fault, "cpu"):
        yield Candidate("keep the tensor that `.cpu()` returns", list(map(edits.keep_result, dropped)))
    for frame in fault.frames()[:2]:
        found = [code for code in frame if code.value.kind == "tensor" and code.value.device.startswith("cuda")]
        if not found:
            continue
        description = f"copy {tensors.names(found)} to the CPU for NumPy"
        kept = {code: _kept_in(fault, code) for code in found if code.value.container}
        if kept and all(kept.values()):
            items = list(dict.fromkeys(item for code in found for item in kept.get(code, [code])))
            for call in (_plain, keeping.to_cpu):
                changes = [tensors.here(item, call(item)) for item in items]
                yield Candidate(f"store {tensors.names(items)} on the CPU, for NumPy", changes)
        yield Candidate(description, [tensors.here(code, keeping.to_cpu(code)) for code in found])
        if not any(code.method_call and code.method_call.callee == "numpy" for code in found):
            births = list(dict.fromkeys(map(fault.birth_of, found)))
            if not kept:  # several lines may convert it
                yield Candidate(description, [tensors.from_here_on(code, keeping.to_cpu(code)) for code in births])
            yield Candidate(description, [tensors.here(code, f"{keeping.to_cpu(code)}.numpy()") for code in found])


def _plain(code: Code) -> str:
    return keeping.to_cpu(code) if code.value.dimensions else "item()"


def _kept_in(fault: Fault, container: Code) -> list[Code]:
    """The expressions that fill it, under any of the names that it has had."""
    birth = fault.birth_of(container)
    if birth.is_tensor and birth.parent.is_a(cst.ListComp):
        return [birth]
    uses = [container, *fault.appearances(container)]
    stored = (code.parent.parent.receiver for code in uses if code.parent.parent.callee == "append")
    holders = [*(code for code in uses if code.value.container), *filter(None, stored)]
    names = dict.fromkeys(code.name for code in holders if code.name)
    return [item for name in names for item in keeping.additions(fault, name)]
