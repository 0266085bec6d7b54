"""Stops pinning what is on the GPU already."""

from collections.abc import Iterator

from ...edits import Candidate, Fault, edits, loaders


def candidates(fault: Fault) -> Iterator[Candidate]:
    description = "do not pin a tensor that is on the GPU already"
    failing = fault.failing
    if failing and failing.callee == "pin_memory":
        yield Candidate(description, [edits.without_call(failing)])
    elif failing and failing.keyword("pin_memory"):
        yield Candidate(description, [edits.drop_keyword(failing, "pin_memory")])
    elif loader := loaders.failing_loader(fault):
        change = loaders.set_option(fault, loader, "pin_memory", "False")
        yield Candidate("switch the DataLoader's pinning off, since its samples are on the GPU already", [change])
