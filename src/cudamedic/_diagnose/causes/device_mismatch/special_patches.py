"""The mismatches that are not mended by moving an operand: generators, optimizers, DataParallel, packed sequences."""

import re
from collections.abc import Iterator

import libcst as cst

from ...edits import devices, edits, loaders, tensors
from ...edits.code import Code
from ...edits.edits import Candidate
from ...edits.fault import Fault

_SAMPLERS = ("RandomSampler", "WeightedRandomSampler", "SubsetRandomSampler")


def special_candidates(fault: Fault) -> Iterator[Candidate]:
    failure = fault.failure
    if wanted := re.search(r"Expected a '(\w+)' device type for generator", failure.message):
        yield from _generator(fault, wanted[1])
    elif wanted := re.search(r"parameters and buffers on device (\S+) .* on device: (\S+)", failure.message):
        yield from _first_gpu(fault, wanted[1], wanted[2])
    elif "1D CPU int64 tensor" in failure.message:
        lengths = [code for code in fault.operands if code.value.dtype.startswith("int") and code.value.dimensions == 1]
        yield Candidate("give the lengths on the CPU", [edits.call_on(code, "cpu()") for code in lengths])
    elif failure.context.phase == "optimizer":
        yield from _optimizer_state(fault)


def _generator(fault: Fault, wanted: str) -> Iterator[Candidate]:
    failing = fault.failing
    given = failing.keyword("generator") if failing else None
    if failing and given and wanted == "cpu" and tensors.is_factory(failing):
        change = edits.set_keyword(failing, "device", f"{given.text}.device")
        yield Candidate("draw the tensor on its generator's device", [change])

    def spelling(at: Code) -> str:
        return at.script.quote("cpu") if wanted == "cpu" else devices.spelling(fault, at, fault.gpu)

    made = [call for call in fault.calls("Generator") if call.count and not call.value.device.startswith(wanted)]
    for call in sorted(made, key=lambda call: -call.time):
        first = next(iter(call.arguments), None)
        change = edits.replace(first, spelling(call)) if first else edits.set_keyword(call, "device", spelling(call))
        yield Candidate("make the generator on the device that it draws on", [change])
    if failing and given and wanted == "cuda" and (device := failing.keyword("device")):
        changes = [edits.drop_keyword(failing, "device"), edits.call_on(failing, f"to({device.text})")]
        yield Candidate("draw the tensor on the CPU, where its generator is, and then move it", changes)
    splits = [failing] if failing and failing.callee == "random_split" else []
    samplers = [call for call in fault.calls(*_SAMPLERS) if call.count]
    for call in filter(None, [*splits, *samplers, loaders.failing_loader(fault)]):
        if wanted == "cuda" and not call.keyword("generator"):
            change = edits.set_keyword(call, "generator", f"torch.Generator(device={spelling(call)})")
            yield Candidate(f"give `{call.callee}` a generator on the GPU, where it draws", [change])


def _first_gpu(fault: Fault, wanted: str, found: str) -> Iterator[Candidate]:
    description = f"put the model on `{wanted}`, the first of DataParallel's GPUs"
    moves = [call for call in fault.calls("to", "cuda") if call.is_module and call.value.device == found]
    if any(map(devices.device_argument, moves)):  # the inputs and targets go by the same variable, and must follow
        spelt = (found, "cuda") if found == "cuda:0" else (found,)
        literals = [code for code in fault.strings("cuda") if code.literal in spelt and code.given_to != "autocast"]
        yield Candidate(description, [edits.replace(code, code.script.quote(wanted)) for code in literals])
    elif moves:
        yield from devices.choosing_current_gpu(fault, wanted, [moves[0].place])
    wrapped = [call for call in fault.calls("DataParallel") if call.count]
    for codes in filter(None, (moves, wrapped)):
        yield Candidate(description, [devices.put_on(code, devices.spelling(fault, code, wanted)) for code in codes])


def _optimizer_state(fault: Fault) -> Iterator[Candidate]:
    """An optimizer's state is made, or loaded, on the device that the weights have at that time."""
    optimizer = next((code for frame in fault.frames() for code in frame if code.value.kind == "optimizer"), None)
    if optimizer is None:
        return
    made = fault.birth_of(optimizer)
    name = (made.assigned_to or optimizer).text
    moves = [call for call in fault.calls("to", "cuda") if call.is_module and call.time > made.time]
    for move in moves:
        is_reassigned = move.assigned_to and move.assigned_to.text == (move.receiver or move).text
        if (move.parent.is_a(cst.Expr) or is_reassigned) and move.statement.parent == made.statement.parent:
            changes = [edits.remove(move), edits.insert_before(made, move.statement.text.strip().splitlines()[-1])]
            yield Candidate(f"move the model before `{name}` is made, so that its state is on the GPU too", changes)
    description = "reload the optimizer's own state, which puts it on the device of its weights"
    for move in (move for move in moves if move.can_read(name)):
        yield Candidate(description, [edits.insert_after(move, f"{name}.load_state_dict({name}.state_dict())")])
    reload = f"{optimizer.text}.load_state_dict({optimizer.text}.state_dict())"
    yield Candidate(description, [edits.insert_before([optimizer, *optimizer.loops][-1], reload)])
