"""Tells `torch.load` where to put the tensors."""

from collections.abc import Iterator

from ...edits import devices
from ...edits.edits import Candidate
from ...edits.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    device = next((f"cuda:{use.cuda_index}" for use in fault.process.gpus), "cuda:0")
    return devices.loading_to(fault, fault.finding.location, device)
