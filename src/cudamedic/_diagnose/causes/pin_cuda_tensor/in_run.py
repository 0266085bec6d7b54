from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None or "only dense cpu tensors can be pinned" not in failure.message.lower():
        return None
    place, loader = failure.place, failure.loader
    evidence = ["pinning speeds up a copy from the CPU, and means nothing for a tensor that is on the GPU"]
    if loader is None or (place and "pin_memory" in place.source):
        origin = next((tensor.origin for tensor in failure.tensors if tensor.device != "cpu"), None)
        fix = Fix("pin the tensor before it is moved, or not at all")
        return Finding(CAUSE.id, "a tensor that is on the GPU is pinned", place, origin, tuple(evidence), (fix,))
    if loader.data_origin:
        evidence.append(f"the data gets to the GPU at {wording.at(loader.data_origin)}")
    fixes = (
        Fix("the data is on the GPU already, so switch pinning off", "pin_memory=False"),
        Fix("or keep the dataset on the CPU, and move each batch in the loop"),
    )
    headline = "the DataLoader has `pin_memory=True`, but its samples are on the GPU"
    return Finding(CAUSE.id, headline, place, loader.place or loader.data_origin, tuple(evidence), fixes)
