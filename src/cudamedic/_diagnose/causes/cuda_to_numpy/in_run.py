import re

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    match = failure and re.search(r"can't convert (cuda:\d+) device type tensor to numpy", failure.message)
    if failure is None or not match:
        return None
    place = failure.place
    on_gpu = [tensor for tensor in failure.tensors if tensor.device == match[1] and not tensor.holder]
    tensor = max(on_gpu, key=lambda tensor: bool(tensor.variable), default=None)
    is_open = place is not None and ".numpy()" in place.source
    headline = f"{wording.name(tensor) if tensor else 'a tensor'} is on {match[1]}, and NumPy can only read the CPU"
    evidence = wording.circumstances(failure.context)
    if not is_open:
        evidence.insert(0, "the conversion is hidden: NumPy, pandas, scikit-learn and matplotlib convert what they get")
    copy = ".detach().cpu()" if tensor is None or tensor.requires_grad else ".cpu()"
    fix = Fix("copy it to the CPU first", f"{tensor.variable if tensor else ''}{copy}{'.numpy()' if is_open else ''}")
    if place and is_open and place.source.count(".numpy()") == 1:
        copy = ".cpu()" if ".detach()" in place.source else copy
        fix = Fix(fix.text, place.source.replace(".numpy()", f"{copy}.numpy()"))
    elif tensor and not tensor.variable and not tensor.shape:
        fix = Fix("this is a list of single numbers on the GPU: store plain numbers in it", ".item()")
    return Finding(CAUSE.id, headline, place, tensor.origin if tensor else None, tuple(evidence), (fix,))
