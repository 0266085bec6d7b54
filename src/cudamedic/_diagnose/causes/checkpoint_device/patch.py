"""Tells `torch.load` where to put the tensors."""

from collections.abc import Iterator

from ...edits import Candidate, Fault, devices


def candidates(fault: Fault) -> Iterator[Candidate]:
    return devices.loading_to(fault, fault.finding.location, fault.gpu)
