"""Gives each rank its own GPU."""

from collections.abc import Iterator

import libcst as cst

from ...edits import devices, edits
from ...edits.edits import Candidate
from ...edits.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    literals = [code for script in fault.scripts("cuda:0") for code in script.root.find(cst.SimpleString)]
    unpinned = [edits.replace(code, code.script.quote("cuda")) for code in literals if code.literal == "cuda:0"]
    for choice in devices.choosing_gpu_by_rank(fault):
        yield Candidate(
            choice.description + (", and name no fixed one" if unpinned else ""), [*choice.edits, *unpinned]
        )
