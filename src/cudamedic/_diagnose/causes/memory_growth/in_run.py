import ast
import re
from dataclasses import replace

from ...._core import wording
from ...._core.facts import GpuUse, Process
from ...._core.facts.memory import Growth, Referrer
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ...._core.source import syntax, variables
from ..shared import retained
from ..shared.shortfall import Shortfall, needed_bytes
from . import CAUSE

_MARGIN = 1.25  # by which the job must outlast the projection
_MAX_CALLERS = 3  # between a loop and the line that keeps a tensor
_EXITS = ast.Break, ast.Continue, ast.Return
_RECURS = re.compile(r"[^%<>]+ % [\w.]+ == [\w. -]+|__name__ == '__main__'")


def rule(run: Run) -> Finding | None:
    if short := Shortfall.of(run):
        growth = retained.fatal_growth(short)
        if growth is None or growth.call:
            return None
        outcome = f"and {short.name} is full at step {growth.rounds + 1:,}"
        return _finding(growth, outcome, short.moment(), is_error=True)
    findings = (_projected(run, *each) for each in retained.uses(run))
    return next(filter(None, findings), None)


def _projected(run: Run, process: Process, use: GpuUse, room_bytes: int) -> Finding | None:
    """What a job has outlived is no finding, unless it is graphs, which nobody means to keep."""
    growth = next((growth for growth in use.growths if growth.call is None), None)
    referrer = growth.referrer if growth else None
    if growth is None or referrer is None:
        return None
    if referrer.trimmed_at or referrer.max_items is not None:
        if not retained.keeps_idle_graphs(use) or growth.held_bytes < retained.SHARE_THAT_MATTERS * room_bytes:
            return None
        outcome = f"up to {wording.roughly(growth.held_bytes)} or more"
        return _finding(growth, outcome, ["that fits here, since the variable lets go of them in time"], is_error=False)
    steps_left = process.progress.steps_left
    total = process.progress.steps + (steps_left or 0)
    stays_small = bool(steps_left) and total * growth.bytes_per_round < retained.SHARE_THAT_MATTERS * room_bytes
    if not referrer.holds_graph and (stays_small or not run.ending.was_stopped):
        return None
    steps = max(growth.rounds, process.progress.steps)  # the growth may have been traced long before the last reading
    last_step = steps + max(room_bytes - needed_bytes(use), 0) // growth.bytes_per_round
    outcome = f"so GPU {use.gpu} would be full at about step {wording.round_count(last_step)}"
    seen = f"{format_size(growth.held_bytes)} had piled up after {wording.counted(growth.rounds, 'step')}"
    if run.ending.timed_out and total > _MARGIN * last_step and _cannot_stop(growth, referrer):
        found = _finding(growth, f"{outcome} of {total:,}", [f"{seen}, and the time limit came first"], is_error=True)
        return replace(found, confidence="likely")
    return _finding(growth, outcome, [f"{seen}; a run that ends sooner fits"], is_error=False)


def _cannot_stop(growth: Growth, referrer: Referrer) -> bool:
    """Whether it is appended to in each step, or in every so many. A dict's keys may come round again."""
    place = referrer.place
    if place is None or (referrer.form == "container" and ".append(" not in place.source):
        return False
    return _recurs(place.file, place.line, {each.file for each in (place, growth.made_at) if each})


def _recurs(file: str, line: int, files: set[str], depth: int = 0) -> bool:
    """Whether nothing ends it but the end of its loop. That may lie in its function's callers, in those files."""
    blocks = syntax.enclosing(file, line)
    if not all(_RECURS.fullmatch(ast.unparse(block.test)) for block in blocks if isinstance(block, ast.If)):
        return False
    loops = variables.loops_around(syntax.place(file, line))
    functions = syntax.function_at(file, line)
    if any(isinstance(node, _EXITS) for each in loops or functions for node in ast.walk(each)):
        return False
    if loops or not functions or depth == _MAX_CALLERS:
        return bool(loops)
    callers = [
        (each, node.lineno)
        for each in files
        for node in ast.walk(syntax.parse(each) or ast.Pass())
        if isinstance(node, ast.Call) and variables.name_of(node.func) == functions[0].name
    ]
    return bool(callers) and all(_recurs(*caller, files, depth + 1) for caller in callers)


def _finding(growth: Growth, outcome: str, evidence: list[str], *, is_error: bool) -> Finding:
    return Finding(
        CAUSE.id,
        f"{retained.who_keeps(growth)} {wording.roughly(growth.bytes_per_round)} more with every step, {outcome}",
        retained.kept_at(growth),
        growth.made_at,
        (*retained.how_it_is_kept(growth), *evidence),
        _fixes(growth),
        severity="error" if is_error else "warning",
        wrong_advice=("a smaller batch or `empty_cache()`: the first only fails later, and the second frees nothing",),
    )


def _fixes(growth: Growth) -> tuple[Fix, ...]:
    referrer = growth.referrer
    if referrer is None:
        return (Fix("look for what outlives a step: keep `.item()` or `.detach().cpu()` of it, not the tensor"),)
    if referrer.form == "chain":
        name = next(iter(variables.carried(referrer.place) if referrer.place else ()), referrer.name)
        text = "detach what goes into it, or cut its graph after each update; for a single number use `.item()`"
        return (Fix(text, f"{name} = {name}.detach()"),)
    if referrer.holds_graph:
        return (Fix("store the value without its graph, and off the GPU; for a loss use `.item()`", ".detach().cpu()"),)
    return Fix("store it on the CPU", ".cpu()"), Fix("or give it a bound", "collections.deque(maxlen=...)")
