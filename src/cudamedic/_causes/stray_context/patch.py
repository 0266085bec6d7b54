"""Makes the job's own GPU the current one, or sends the stray tensor straight to it."""

from collections.abc import Iterator

from ..._fix import edits, placing, tensors
from ..._fix.edits import Candidate
from ..._fix.fault import Fault


def candidates(fault: Fault) -> Iterator[Candidate]:
    place = fault.finding.location
    uses = fault.process.needs or fault.process.gpus
    if place is None or not uses:
        return
    home = f"cuda:{max(uses, key=lambda use: (use.does_arithmetic, use.peak_allocated_bytes)).cuda_index}"
    yield from placing.loading_to(fault, place, home)
    starved = fault.process.fatal_out_of_memory
    yield from placing.choosing_current_gpu(fault, home, starved.scene.stack if starved else [place])
    choices = [code for code in fault.expressions_at(place) if placing.is_move(code) or code.keyword("device")]
    strays = [code for code in choices if code.value.device not in (home, "cpu")]
    changes = [
        edits.without_call(code)
        if code.method_call and placing.is_move(code.method_call) and placing.is_move(code)
        else placing.put_on(code, placing.spellings(fault, code, home)[0])
        for code in strays
    ]
    if strays:
        yield Candidate(f"send {tensors.names(strays)} straight to `{home}`", changes)
