"""Gives each rank its own GPU."""

from collections.abc import Iterator

from ...edits import Candidate, Fault, devices, edits


def candidates(fault: Fault) -> Iterator[Candidate]:
    pinned = [code for code in fault.strings("cuda:0") if code.literal == "cuda:0"]
    unpinned = [edits.replace(code, code.script.quote("cuda")) for code in pinned]
    also = ", and name no fixed one" if pinned else ""
    for choice in devices.choosing_gpu_by_rank(fault):
        yield Candidate(choice.description + also, [*choice.edits, *unpinned])
