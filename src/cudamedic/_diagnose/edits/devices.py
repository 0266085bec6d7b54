"""How a script would name a device at one of its lines, and the edits that put something on it."""

import functools
from collections.abc import Iterator, Sequence

import libcst as cst

from ..._core.facts import Place
from . import edits, tensors
from .code import Code
from .edits import Candidate, Edit
from .fault import Fault

_VARIABLES = (cst.Name, cst.Attribute, cst.Subscript)
_LOADERS = ("load", "load_from_checkpoint", "load_state_dict_from_url")


def spellings(fault: Fault, at: Code, device: str) -> list[str]:
    """Best first. A model follows its input, so that it still works when it is moved or copied."""
    named, neighbours = variables_for(at, device), _neighbours(at, device)
    if at.is_in_model and at.function_name != "__init__":
        inputs = [f"{name}.device" for name in at.scope.parameters[1:2] if at.function_name == "forward"]
        is_lightning = "Lightning" in (at.scope.within(cst.ClassDef) or at).text.partition(":")[0]
        own = ["self.device"] if is_lightning else [*named, "next(self.parameters()).device"]
        # A model that lies on several GPUs has no one device to follow.
        homes = {code.value.device for code in at.scope.find(cst.Attribute) if code.is_module}
        is_split = bool(homes - {"", "cpu", device}) and not fault.failure.context.is_replica
        found = [*named, *neighbours] if is_split else [*neighbours, *(inputs if not neighbours else ()), *own]
    else:
        found = [*named, *neighbours]
    literal = "cuda" if len(fault.process.visible_gpus) <= 1 or fault.process.rank else device
    return list(dict.fromkeys([*found, at.script.quote(literal)]))


def spelling(fault: Fault, at: Code, device: str) -> str:
    return spellings(fault, at, device)[0]


def _means(code: Code, device: str) -> bool:
    value = code.value
    if value.kind == "number":
        return f"cuda:{value.number}" == device and code.given_to in ("to", "cuda", "set_device")
    is_current = device == "cuda:0" or "set_device(" in code.script.text
    return value.kind == "device" and (value.device == device or (value.device == "cuda" and is_current))


def variables_for(at: Code, device: str) -> list[str]:
    """The variables that hold a device, and can be read at a line."""
    found = []
    for code in at.script.root.find(*_VARIABLES, cst.Call, cst.IfExp, cst.SimpleString):
        target = code.assigned_to
        is_literal = code.literal == device or (code.literal == "cuda" and device == "cuda:0")
        if target and (is_literal or _means(code, device)):
            found.append(target)
        elif code.is_a(*_VARIABLES) and _means(code, device) and not any(part.is_tensor for part in code.operands):
            found.append(code)
    own_class = at.within(cst.ClassDef)
    usable = (code for code in found if not code.text.startswith("self.") or code.within(cst.ClassDef) == own_class)
    nearest_first = sorted(usable, key=lambda code: code.scope != at.scope)
    return [text for text in dict.fromkeys(code.text for code in nearest_first) if at.can_read(text)]


def _neighbours(at: Code, device: str) -> list[str]:
    scope = at.scope
    reads = [code for code in scope.find(cst.Name) if code.is_tensor and code.value.device == device]
    reads = [code for code in reads if code.scope == scope and at.can_read(code.name)]
    if at.is_in_model or scope.parameters:  # a weight follows the model too
        held = (code for code in scope.find(cst.Attribute) if code.is_tensor and code.value.device == device)
        reads += [code for code in held if code.text.startswith("self.")]
    reads.sort(key=lambda code: (code.name not in scope.parameters, abs(code.line - at.line)))
    return [f"{code.text}.device" for code in reads[:1]]


def move_call(at: Code, spelling: str) -> str:
    """`cuda()` in a script that has no other way of saying it."""
    return "cuda()" if spelling[1:-1] == "cuda" and ".cuda()" in at.script.text else f"to({spelling})"


def device_argument(call: Code) -> Code | None:
    """Of `to`, `cuda` or a factory."""
    first = next(iter(call.arguments), None) if call.callee in ("to", "cuda") else None
    is_device = first and (first.value.kind in ("device", "number") or first.literal is not None or not first.count)
    return call.keyword("device") or (first if is_device and first and "float" not in first.text else None)


def is_move(code: Code) -> bool:
    return code.receiver is not None and (
        code.callee in ("cuda", "cpu") or (code.callee == "to" and bool(device_argument(code)))
    )


def put_on(code: Code, spelling: str) -> Edit:
    """Has an expression give its tensor or module on another device: it is made there, or sent there instead."""
    if given := device_argument(code):
        return edits.replace(given, spelling)
    if is_move(code):
        options = (code.part(argument).text.rstrip(", ") for argument in code.node.args)
        return edits.rename_call(code, "to", ", ".join([spelling, *options]))
    if tensors.is_factory(code) and not code.keyword("generator"):
        return edits.set_keyword(code, "device", spelling)
    if code.callee in _LOADERS and code.keyword("map_location"):
        return edits.set_keyword(code, "map_location", spelling)
    if code.callee == "type" and (name := "".join(each.name for each in code.arguments)).endswith("Tensor"):
        cast = name.removesuffix("Tensor").lower()
        return edits.rename_call(code, "to", f"{spelling}, torch.{'uint8' if cast == 'byte' else cast}")
    if code.is_a(cst.Call) and code.value.container == "dict" and "token" in code.text.partition("(")[0].lower():
        return edits.call_on(code, move_call(code, spelling))  # a tokenizer's result moves as a whole
    return tensors.from_here_on(code, move_call(code, spelling))


def left_on_cpu(code: Code) -> list[Edit]:
    """Takes out every move to a GPU, and every `device=`, within an expression or a block."""
    found = []
    for call in code.find(cst.Call):
        if is_move(call) and call.callee != "cpu":
            dtype = call.keyword("dtype") or next(iter(call.arguments[1:]), None)
            found.append(edits.rename_call(call, "to", dtype.text) if dtype else edits.without_call(call))
        elif tensors.is_factory(call) and call.keyword("device"):
            found.append(edits.drop_keyword(call, "device"))
    return found


def choosing_current_gpu(fault: Fault, device: str, stack: Sequence[Place]) -> Iterator[Candidate]:
    """`set_device`, where the job names its GPU, or else just before the work that `stack` is part of."""
    text = "make it the current GPU, which code that names no GPU gets"
    for assignment in _choices_of(fault, device)[:2]:
        target = assignment.assigned_to or assignment
        call = f"torch.cuda.set_device({target.text})"
        if "cpu" in assignment.text:
            call = f"if torch.cuda.is_available():\n    {call}"
        yield Candidate(f"after `{target.text}` is chosen, {text}", [edits.insert_after(assignment, call)])
    if fault.process.rank:
        yield from choosing_gpu_by_rank(fault)
    elif outermost := next(filter(None, map(fault.statement_at, stack)), None):
        call = f"torch.cuda.set_device({outermost.script.quote(device)})"
        change = edits.insert_before([outermost, *outermost.loops][-1], call)
        yield Candidate(f"the job works on `{device}`, so {text}", [change])


def choosing_gpu_by_rank(fault: Fault) -> Iterator[Candidate]:
    for start in fault.calls("init_process_group"):
        given = ["local_rank", *(name for name in ("gpu", "rank") if name in start.scope.parameters)]
        index = next(filter(start.can_read, given), f"int(os.environ[{start.script.quote('LOCAL_RANK')}])")
        change = edits.insert_after(start, f"torch.cuda.set_device({index})")
        yield Candidate("give each rank its own current GPU", [change])


def _choices_of(fault: Fault, device: str) -> list[Code]:
    """The values, in the order in which they ran, of the assignments that name a GPU."""
    found = []
    for script in fault.scripts():
        for code in script.root.find(cst.Call, cst.IfExp, cst.SimpleString, cst.FormattedString, cst.Subscript):
            is_local_rank = fault.process.rank and code.value.kind == "number" and "LOCAL_RANK" in code.text
            is_built = code.is_a(cst.FormattedString) and "cuda:" in code.text
            is_named = code.literal == device or (code.value.kind == "device" and code.value.device == device)
            is_in_class_body = code.parent.parent.parent.parent.is_a(cst.ClassDef)
            if code.assigned_to and not is_in_class_body and (is_named or is_local_rank or is_built):
                found.append(code)
    return sorted(found, key=lambda code: code.time)


def loading_to(fault: Fault, place: Place | None, device: str) -> Iterator[Candidate]:
    """`map_location` for the checkpoint that a line loads."""
    calls = [code for code in fault.expressions_at(place) if code.callee in _LOADERS and len(code.arguments) < 2]
    if not calls:
        return
    to_cpu, to_gpu = calls[0].script.quote("cpu"), spelling(fault, calls[0], device)
    is_state = any(fault.scripts("load_state_dict"))
    for where in (to_cpu, to_gpu) if is_state else (to_gpu, to_cpu):
        changes = [edits.set_keyword(call, "map_location", where) for call in calls]
        description = f"load the checkpoint to `{where}`, wherever it was saved from"
        yield Candidate(description, changes, objection=functools.partial(_left_on_cpu, calls[0]))


def _left_on_cpu(load: Code, after: Fault) -> str | None:
    """A state dict is copied into a model. A whole model or tensor works where it is."""
    for call in after.calls(load.callee):
        if call.script.file == load.script.file and call.keyword("map_location") and not call.value.container:
            uses = [use.method_call or use for use in after.appearances(call)]
            if call.value.device == "cpu" and not any(use.value.device.startswith("cuda") for use in uses):
                return "what it loads then stays on the CPU"
    return None
