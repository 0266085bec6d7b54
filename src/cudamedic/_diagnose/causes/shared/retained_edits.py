"""Edits for tensors that a variable keeps: what is added to it, and state that is carried from step to step."""

from collections.abc import Callable, Iterator

import libcst as cst

from ...._core.facts.memory import Growth
from ...._core.source import variables
from ...edits import Candidate, Code, Edit, Fault, edits, gradient_path, tensors
from . import retained as retained_facts


def growth_of(fault: Fault) -> Growth | None:
    """The one that the finding is about."""
    processes = fault.run.processes
    growths = [process.out_of_memory.growth for process in processes if process.out_of_memory]
    growths += [growth for use in fault.run.gpu_uses for growth in use.growths]
    about = (growth for growth in growths if growth and retained_facts.kept_at(growth) == fault.finding.location)
    return next(about, None)


def additions(fault: Fault, variable: str) -> list[Code]:
    """The GPU tensors that the job's statements put into a variable, which is known by its last name."""
    name, found = variables.last_name(variable), []
    for script in fault.scripts(name):
        for code in script.root.find(cst.Call, cst.Assign, cst.AugAssign):
            if code.callee in gradient_path.ADDERS and code.receiver and _is_part_of(code.receiver, name):
                found += [item for operand in code.operands[1:] for item in _newcomers(operand, name)]
            elif not code.is_a(cst.Call) and _adds_to(code, name):
                found += _newcomers(code.part(code.node.value), name)
    return found


def _is_part_of(code: Code, name: str) -> bool:
    """`history` is, and so are `history["loss"]`, `self.history.data` and `history.mul_(0.9)`."""
    parts = [code]
    while parts[-1].is_a(cst.Subscript, cst.Attribute) or parts[-1].receiver:
        parts.append(parts[-1].operands[0])
    return any(part.name == name for part in parts)


def _mentions(code: Code, name: str) -> bool:
    return any(part.name == name for part in code.find(cst.Name, cst.Subscript))


def _adds_to(assignment: Code, name: str) -> bool:
    target, value = assignment.operands[0], assignment.operands[-1]
    is_addition = assignment.is_a(cst.AugAssign) or target.is_a(cst.Subscript) or _mentions(value, name)
    return is_addition and not target.is_a(cst.Tuple) and _is_part_of(target, name)


def _newcomers(code: Code, name: str) -> list[Code]:
    """The largest parts of an expression that are not made from the variable; of `loss * size`, only `loss`."""
    parts = [item for operand in code.operands for item in operand.unpacked()]
    is_scaled = code.is_a(cst.BinaryOperation) and sum(part.is_tensor for part in parts) == 1
    is_record = code.unpacked() != [code] or (code.is_a(cst.Call) and not code.is_tensor and len(code.node.args) > 1)
    if code.is_a(cst.Name, cst.Attribute, cst.Subscript) and _is_part_of(code, name):
        return []
    if _mentions(code, name) or is_scaled or is_record:
        return [found for part in parts for found in _newcomers(part, name)]
    return [code] if code.has_gpu_tensors else []


def _at_callers(fault: Fault, kept: list[Code]) -> list[Code]:
    """If they are a function's parameters, what its callers give it: it may be given plain numbers too."""
    functions = {code.function_name for code in kept if code.name in code.scope.parameters} - {"forward"}
    given = (item for call in fault.calls(*functions) for operand in call.operands for item in operand.unpacked())
    births = {value.birth for code in kept for value in code.values}
    return [code for code in given if code.value.kind == "tensor" and code.value.birth in births]


def storing_less(fault: Fault, growth: Growth) -> Iterator[Candidate]:
    """Keeps the values without their graphs, or off the GPU."""
    referrer = growth.referrer
    if referrer is None:
        return
    kept = additions(fault, referrer.name)
    if referrer.holds_graph:
        kept = [code for code in kept if any(value.has_graph for value in code.values)]
        if any(_is_trained_later(fault, code) for code in kept):
            advice = "go backward on each step's part as it is made, and let the gradients add up"
            fault.obstacles[referrer.name] = (
                f"a later loss is computed from `{referrer.name}`, graphs and all: {advice}"
            )
            return
    ways: list[tuple[str, Callable[[Code], str]]] = []
    if all(not code.value.dimensions for code in kept):
        ways.append(("as a plain number", lambda _code: "item()"))
    if referrer.form != "chain":
        ways.append(("on the CPU" + (", without its graph" if referrer.holds_graph else ""), to_cpu))
    if referrer.holds_graph:
        ways.append(("without its graph", lambda _code: "detach()"))
    for how, call in ways:
        for codes in filter(None, (_at_callers(fault, kept), kept)):
            changes = [tensors.here(code, call(code)) for code in codes]
            yield Candidate(f"keep {tensors.names(codes)} {how}", changes, must_keep_gradients=True)


def _is_trained_later(fault: Fault, addition: Code) -> bool:
    """By a backward pass that does not run in every step, and so needs the graphs of many."""
    statement = addition.within(cst.BaseSmallStatement) or addition
    adder = statement.operands[0] if statement.operands else addition
    reads = gradient_path.reads_after(adder.receiver or adder, statement)
    ends = [end for read in reads for end in gradient_path.backward_passes(fault, read)]
    return any(end.callee == "backward" and end.count < addition.count - 1 for end in ends)


def to_cpu(code: Code) -> str:
    return "detach().cpu()" if any(value.has_graph for value in code.values) else "cpu()"


def detaching_state(fault: Fault, statement: Code) -> Iterator[Candidate]:
    """For a statement whose result goes into its own next run, as in `output, state = rnn(x, state)`."""
    assigned = [code.part(code.node.target).unpacked() for code in statement.find(cst.AssignTarget, cst.AugAssign)]
    targets = [target for each in assigned for target in each]
    block = [statement.scope, *statement.loops][-1]
    reads = {code.text: code for code in block.find(cst.Name, cst.Attribute) if code.value.has_graph}
    own = {code.text for code in statement.own_expressions() if code.count}
    states = [target.text for target in targets if target.text in reads and target.text in own]
    states = states or [target.text for target in targets if target.text in reads][-1:]
    if not states:
        return
    lines = "\n".join(tensors.reassignment(state, reads[state].value.container, "detach()") for state in states)
    retaining = [call for call in fault.calls("backward") if call.keyword("retain_graph")]
    retained = [edits.drop_keyword(call, "retain_graph") for call in retaining]
    description = f"detach {tensors.names(reads[state] for state in states)} between steps"
    for position in _between_steps(statement, lines):
        for changes in ([position, *retained], [position]):
            yield Candidate(description, changes, must_keep_gradients=True)
    # A model that is called for each time step keeps its state for a whole sequence, so only its trainer may cut it.
    owners = [use for state in states if state.startswith("self.") for use in reads[state].find(cst.Name)[:1]]
    for use in (use for owner in owners[:1] for use in fault.appearances(owner) if not use.is_in_model):
        if any(loop.calls("backward") for loop in use.loops) or (use.count > 1 and use.scope.calls("backward")):
            position = next(_between_steps(use, lines.replace("self.", f"{use.text}.")))
            yield Candidate(description, [position, *retained], must_keep_gradients=True)
            return


def _between_steps(statement: Code, lines: str) -> Iterator[Edit]:
    for loop in statement.loops:
        if ends := loop.calls("backward"):
            block = ends[-1].statement.parent
            steps = [call for call in block.calls("step", "update") if call.statement.parent == block]
            yield edits.insert_after(max([ends[-1], *steps], key=lambda call: call.line), lines)
            return
    # In a loop over the time steps of one sequence, this would cut the graph within a step.
    yield edits.insert_after(next(iter(statement.loops), statement), lines)
