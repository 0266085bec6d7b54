"""Tells `torch.load` where to put the tensors."""

from collections.abc import Iterator

from ..._fix import placing
from ..._fix.edits import Candidate
from ..._fix.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    device = next((f"cuda:{use.cuda_index}" for use in fault.process.gpus), "cuda:0")
    return placing.loading_to(fault, fault.finding.location, device)
