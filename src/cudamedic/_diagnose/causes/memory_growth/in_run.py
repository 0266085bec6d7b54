from ...._core import wording
from ...._core.facts import GpuUse, Process
from ...._core.facts.memory import Growth
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ...._core.source import variables
from ..shared import retained
from ..shared.shortfall import Shortfall, needed_bytes
from . import CAUSE

# Results that are kept on purpose, without their graphs, matter only if a run of an ordinary length fills the card.
_ORDINARY_STEPS = 200_000


def rule(run: Run) -> Finding | None:
    if short := Shortfall.of(run):
        growth = retained.fatal_growth(short)
        if growth is None or growth.call:
            return None
        outcome = f"and {short.name} is full at step {growth.rounds + 1:,}"
        return _finding(growth, outcome, short.moment(), is_error=True)
    findings = (_projected(process, use, room_bytes) for process, use, room_bytes in retained.uses(run))
    return next(filter(None, findings), None)


def training_growth(use: GpuUse) -> Growth | None:
    return next((growth for growth in use.growths if growth.call is None), None)


def _projected(process: Process, use: GpuUse, room_bytes: int) -> Finding | None:
    growth = training_growth(use)
    if growth is None or growth.referrer is None:
        return None
    referrer = growth.referrer
    last_step = growth.rounds + max(room_bytes - needed_bytes(use), 0) // growth.bytes_per_round
    if referrer.max_items is not None and referrer.max_items * growth.rounds / referrer.items < last_step:
        return None
    is_within_job = process.stop is not None and process.stop.growth_fills_known_loop
    if referrer.trimmed_at and not (is_within_job and referrer.is_unbounded):
        return None
    if not referrer.holds_graph and not is_within_job and last_step > _ORDINARY_STEPS:
        return None
    outcome = f"so GPU {use.gpu} would be full at about step {wording.round_count(last_step)}"
    seen = f"{format_size(growth.held_bytes)} had piled up after {wording.counted(growth.rounds, 'step')}"
    if is_within_job:
        return _finding(growth, outcome, [f"{seen}, and the loop is longer than the card allows"], is_error=True)
    return _finding(growth, outcome, [f"{seen}; a run that ends sooner fits"], is_error=False)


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
