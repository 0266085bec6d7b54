"""Puts the stray tensor or module on the right device: where it is made if that works, and else where it is used."""

import re
from collections.abc import Iterator

import libcst as cst

from ...edits import Candidate, Code, Fault, devices, edits, loaders, tensors
from ..shared.placement import Misplaced

_SPELLINGS_TO_TRY = 2
_SAMPLERS = ("RandomSampler", "WeightedRandomSampler", "SubsetRandomSampler")


def candidates(fault: Fault) -> Iterator[Candidate]:
    yield from _special_cases(fault)
    if "generator" in fault.failure.message:
        return
    stray, target = _devices(fault)
    frames = [[code for code in frame if _is_on(fault, code, stray)] for frame in fault.frames()]
    if layer := _made_in_forward(fault, frames):
        fault.obstacles["layer"] = (
            f"the layer at line {layer.line} is made in `forward`, where the optimizer does not know of it, so on the "
            "GPU it would run and never learn: make it in `__init__`, as a lazy layer if its size is not known there"
        )
        return
    if dropped := tensors.dropped_results(fault, "to", "cuda"):
        yield Candidate("keep the tensor that `.to()` or `.cuda()` returns", list(map(edits.keep_result, dropped)))
    yield from _modules(fault, frames, stray, target)
    operands = [[code for code in frame if code.value.kind == "tensor"] for frame in frames]
    operands = [found for found in operands if found]
    births = _births(fault, operands, stray)
    is_default_gpu = stray == "cuda:0" and not fault.failure.context.is_replica
    if is_default_gpu and any(_names_no_gpu(birth) for birth in births):
        yield from devices.choosing_current_gpu(fault, target, fault.failure.context.stack)
    partners = _partners_to_cpu(fault, stray)
    roots = (root for birth in births for root in fault.roots(birth, lambda value: value.device == stray))
    if any(root.callee == "cpu" for root in roots):
        yield from partners
    moves = []
    if births:
        at_origin = _moving(fault, _makers(fault, births, stray), target, is_at_use=False)
        at_birth = _moving(fault, births, target, is_at_use=False)
        moves += [*at_origin, *at_birth[:1]]
    moves += [move for found in operands[:2] for move in _moving(fault, found, target, is_at_use=True)]
    if fault.scripts("is_available"):  # a job that can do without a GPU should stay so
        moves.sort(key=lambda move: any(re.search(r"""cuda["':(]""", edit.words + edit.before) for edit in move.edits))
    yield from moves
    yield from partners


def _devices(fault: Fault) -> tuple[str, str]:
    """Where the stray is, and where it belongs."""
    if misplaced := Misplaced.of(fault.failure):
        return misplaced.stray.device, misplaced.partner.device
    values = [code.value for frame in fault.frames() for code in frame if code.value.kind in ("tensor", "module")]
    gpus = [value.device for value in values if value.device.startswith("cuda")]
    gpus += [f"cuda:{use.cuda_index}" for use in fault.process.gpus]
    rank = fault.process.rank
    target = max(gpus, default=f"cuda:{rank.local_number or 0}" if rank else "cuda:0")
    others = {value.device for value in values} - {target, ""}
    return "cpu" if "cpu" in others or not others else min(others), target


def _is_on(fault: Fault, code: Code, device: str) -> bool:
    """DataParallel's copies run one line at once, so there a stray is what every copy found on the one device."""
    values = code.record.values if code.record and fault.failure.context.is_replica else [code.value]
    return all(value.device == device and value.kind in ("tensor", "module") for value in values)


def _names_no_gpu(code: Code) -> bool:
    given = devices.device_argument(code)
    is_bare = given.literal == "cuda" if given else code.callee == "cuda"
    return is_bare or "torch.cuda." in code.text


def _made_in_forward(fault: Fault, frames: list[list[Code]]) -> Code | None:
    called = [fault.birth_of(code) for frame in frames[:1] for code in frame if code.is_module]
    made = (code for code in called if code.function_name == "forward" and code.callee[:1].isupper())
    layer = next((code for code in made if "Loss" not in code.callee), None)
    is_learnt = any(tensor.device == "cpu" and tensor.requires_grad for tensor in fault.failure.tensors)
    is_given = layer and any(each.name in ("weight", "load_state_dict") for each in layer.scope.find(cst.Attribute))
    return layer if is_learnt and not is_given and fault.calls("backward", "fit") else None


def _modules(fault: Fault, frames: list[list[Code]], stray: str, target: str) -> Iterator[Candidate]:
    """A model that was never moved, or was moved back; or a layer that was made after the move."""
    called = [code for frame in reversed(frames) for code in frame if code.is_module]
    if stray != "cpu" and any(code.value.device == target for code in fault.operands if code.is_module):
        called = []  # it is the input that is on the wrong GPU, and the model may be meant to lie on several
    for tensor in fault.failure.tensors:
        if tensor.device == stray and tensor.holder and tensor.holder.kind in ("parameter", "buffer"):
            made = (code for code in fault.expressions_at(tensor.holder.module.made) if code.is_module)
            called += [code for code in made if code.value.device == stray and code.is_a(cst.Call)][:1]
    innermost = fault.failing.loops[:1] if fault.failing else []
    for loop in (loop for loop in innermost if loop.is_a(cst.For)):
        owners = (call.receiver for call in loop.part(loop.node.iter).calls("parameters", "named_parameters"))
        called += [code for code in owners if code and _is_on(fault, code, stray)]
    for module in called[:3]:
        uses = fault.appearances(module)
        calls = [code for code in uses if code.is_a(cst.Call) and not code.value.container]
        makers = [code for code in calls if code.value.device == stray]
        was_on_gpu = any(code.value.device == target for code in uses)
        for call in [code for code in makers if devices.is_move(code) and stray == "cpu" and was_on_gpu][-1:]:
            name = (call.receiver or call).text
            back = f"{name}.{devices.move_call(call, devices.spelling(fault, call, target))}"
            yield Candidate(f"move `{name}` back to the GPU afterwards", [edits.insert_after(call, back)])
        # The last word on where it lives: a move, or else the outermost call that hands it over.
        moves = [code for code in makers if devices.is_move(code) and not was_on_gpu]
        for maker in moves[-1:] or [code for code in makers if code.assigned_to][:1] or makers[:1]:
            if stray == "cuda:0" and _names_no_gpu(maker):
                yield from devices.choosing_current_gpu(fault, target, ())
            if not maker.is_in_model or maker.function_name != "__init__":
                yield from _moving(fault, [maker], target, is_at_use=False)


def _births(fault: Fault, operands: list[list[Code]], stray: str) -> list[Code]:
    """Where the stray tensors came to be. Data is left on the CPU until it has been batched."""
    found = []
    for operand in operands[0] if operands else ():
        birth = fault.birth_of(operand)
        is_unusable = tensors.is_made_in_loader(birth) or (birth.is_in_model and birth.function_name == "__init__")
        found.append(operand if is_unusable else birth)
    if not found:  # it is within a container or a module, and no expression of the failing lines gave it
        origins = {tensor.origin for tensor in fault.failure.tensors if tensor.device == stray}
        made = (code for origin in origins for code in fault.expressions_at(origin) if code.is_tensor)
        found = [code for code in made if code.value.device == stray and tensors.is_factory(code)]
    return list(dict.fromkeys(found))


def _makers(fault: Fault, births: list[Code], stray: str) -> list[Code]:
    """The calls close by that made them, such as the `ones` of `torch.triu(torch.ones(n, n))`."""
    found = []
    for birth in births:

        def is_close(code: Code, birth: Code = birth) -> bool:
            is_local = birth.loops or not birth.scope.is_a(cst.Module)
            is_in_step = code.is_in_model and code.function_name != "__init__"
            is_beside = bool(is_local) and (code.scope, code.loops) == (birth.scope, birth.loops)
            return code.statement == birth.statement or is_in_step or is_beside

        roots = fault.roots(birth, lambda value: value.device == stray, is_close)
        are_choices = all(tensors.is_factory(root) or devices.is_move(root) or root.callee == "type" for root in roots)
        found += roots if are_choices and len(roots) <= 2 else [birth]
    return list(dict.fromkeys(found))


def _moving(fault: Fault, codes: list[Code], target: str, *, is_at_use: bool) -> list[Candidate]:
    found: list[Candidate] = []
    if any(map(fault.is_written_to, codes)):
        return found
    choices = [devices.spellings(fault, code, target) for code in codes]
    for attempt in range(min(max(map(len, choices)), _SPELLINGS_TO_TRY)):
        chosen = [each[min(attempt, len(each) - 1)] for each in choices]
        if attempt and chosen[0][0] in "'\"" and len(choices[0]) > 1:  # a fixed GPU is no better than a variable
            break
        changes = [
            tensors.here(code, devices.move_call(code, spelling)) if is_at_use else devices.put_on(code, spelling)
            for code, spelling in zip(codes, chosen, strict=True)
        ]
        verb = "make" if not is_at_use and all(map(tensors.is_factory, codes)) else "put"
        found.append(Candidate(f"{verb} {tensors.names(codes)} on `{chosen[0]}`", changes))
    return found


def _partners_to_cpu(fault: Fault, stray: str) -> list[Candidate]:
    """For bookkeeping that is meant to be on the CPU, such as counting predictions. Never for a model's work."""
    partners = [code for code in fault.operands if code.has_gpu_tensors]
    is_models = any(code.value.has_graph or code.is_module for code in fault.operands) or fault.failure.context.phase
    if stray != "cpu" or not partners or is_models or any(map(fault.is_written_to, partners)):
        return []
    changes = [tensors.here(code, "cpu()") for code in partners]
    return [Candidate(f"copy {tensors.names(partners)} to the CPU, where the other operand is", changes)]


def _special_cases(fault: Fault) -> Iterator[Candidate]:
    """Those that are not mended by moving an operand: generators, optimizers, DataParallel, packed sequences."""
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
