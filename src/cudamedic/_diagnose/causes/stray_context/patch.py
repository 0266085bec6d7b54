"""Makes the job's own GPU the current one, or sends the stray tensor straight to it."""

from collections.abc import Iterator

from ...edits import Candidate, Fault, devices, edits, tensors


def candidates(fault: Fault) -> Iterator[Candidate]:
    place = fault.finding.location
    uses = fault.process.needs or fault.process.gpus
    if place is None or not uses:
        return
    home = f"cuda:{max(uses, key=lambda use: (use.does_arithmetic, use.peak_allocated_bytes)).cuda_index}"
    yield from devices.loading_to(fault, place, home)
    starved = fault.process.fatal_out_of_memory
    yield from devices.choosing_current_gpu(fault, home, starved.context.stack if starved else [place])
    choices = [code for code in fault.expressions_at(place) if devices.is_move(code) or code.keyword("device")]
    strays = [code for code in choices if code.value.device not in (home, "cpu")]
    changes = [
        edits.without_call(code)
        if code.method_call and devices.is_move(code.method_call) and devices.is_move(code)
        else devices.put_on(code, devices.spelling(fault, code, home))
        for code in strays
    ]
    if strays:
        yield Candidate(f"send {tensors.names(strays)} straight to `{home}`", changes)
