"""Keeps CUDA out of a DataLoader's workers, or starts the job's own processes afresh."""

from collections.abc import Iterator

import libcst as cst

from ...edits import Candidate, Code, Edit, Fault, devices, edits, loaders, tensors

_NEED_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")
_STARTERS = ("Process", "Pool", "ProcessPoolExecutor")


def candidates(fault: Fault) -> Iterator[Candidate]:
    loader = loaders.failing_loader(fault) if fault.failure.loader and fault.failure.loader.workers else None
    if loader is None:
        yield from _spawning(fault)
        return
    if unmoved := _data_on_cpu(fault, loader):
        description = "keep the dataset on the CPU, where the workers can read it"
        if moves := _moving_batches(fault, loader):
            yield Candidate(f"{description}, and move each batch", [*unmoved, *moves])
        yield Candidate(description, unmoved)
    changes = [loaders.set_option(fault, loader, "num_workers", "0")]
    changes += [edits.drop_keyword(loader, name) for name in _NEED_WORKERS if loader.keyword(name)]
    yield Candidate("load the data in the main process, which may use the GPU", changes)


def _data_on_cpu(fault: Fault, loader: Code) -> list[Edit]:
    """The moves in the code that the workers run, and those of the tensors that the dataset was given."""
    running = filter(None, map(fault.statement_at, fault.failure.context.stack))
    places = [code.scope for code in running if tensors.is_made_in_loader(code)]
    places += [code for code in loader.operands if code.is_a(cst.Lambda)]
    origin = fault.statement_at(fault.failure.loader.data_origin if fault.failure.loader else None)
    if origin and origin.function_name == "__init__":
        places += [code for code in origin.scope.find(cst.Call) if code.is_tensor and code.assigned_to]
    elif origin:
        given = [code for call in fault.calls("TensorDataset") for code in call.arguments if code.is_tensor]
        places += [*map(fault.birth_of, given), origin]
    changes = {change.code: change for place in places for change in devices.left_on_cpu(place)}
    return [change for code, change in changes.items() if code.value.kind != "module"]


def _moving_batches(fault: Fault, loader: Code) -> list[Edit]:
    found = []
    for loop, variables in loaders.loops_over(fault, loader):
        moved = {call.receiver.text for call in loop.calls("to", "cuda") if call.receiver}
        names = [code.text for code in variables if code.text not in (*moved, "_")]
        if len(variables) > 1 and names and isinstance(loop.node.body, cst.IndentedBlock):
            first = loop.part(loop.node.body.body[0])
            call = devices.move_call(loop, devices.spelling(fault, first, fault.gpu))
            moved_names = ", ".join(f"{name}.{call}" for name in names)
            found.append(edits.insert_before(first, f"{', '.join(names)} = {moved_names}"))
    return found


def _spawning(fault: Fault) -> Iterator[Candidate]:
    """A process that is spawned imports the script again, so this works only under a main guard."""
    description = "start the processes afresh, with `spawn`"
    for script in fault.scripts("fork"):
        forks = [code for code in script.root.find(cst.SimpleString) if code.literal == "fork"]
        yield Candidate(description, [edits.replace(code, script.quote("spawn")) for code in forks])
    for call in (call for call in fault.calls(*_STARTERS) if "__main__" in call.script.text):
        script = call.script
        guard = next((code for code in script.root.find(cst.If) if "__main__" in code.part(code.node.test).text), None)
        if guard and isinstance(guard.node.body, cst.IndentedBlock):
            package = script.imports.get("torch.multiprocessing") or script.imports.get("multiprocessing")
            line = f"{package or 'torch.multiprocessing'}.set_start_method({script.quote('spawn')})"
            yield Candidate(description, [edits.insert_before(guard.part(guard.node.body.body[0]), line)])
