import ast
from collections.abc import Iterator

from ...._core import wording
from ...._core.facts import Place
from ...._core.facts.ranks import Collective, Stall
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.source import syntax
from ..shared import collectives
from . import CAUSE

_SAME_CALLS = Fix("every rank of a group must make the same collective calls, in the same order")
_WRONG_ADVICE = ("a longer `timeout`, or NCCL_P2P_DISABLE=1: the call that the rank waits for never comes",)


def rule(run: Run) -> Finding | None:
    stall = run.stall
    if stall is None or (stall.kind == "left" and run.crash):
        return None
    sides = collectives.sides(stall.calls)
    branches = ((call, _branch_on_rank(call, stall.calls)) for call, *_ in sides)
    culprit, branch = next((pair for pair in branches if pair[1]), (_most_likely(sides), None))
    evidence = (*_evidence(run, stall, sides), "real GPUs would hang here until NCCL's timeout, or mix up their data")
    is_certain = stall.kind != "deadlock" or not _might_overlap(stall.calls)
    return Finding(
        CAUSE.id,
        _headline(stall, sides),
        culprit.place,
        branch,
        evidence,
        _fixes(run, stall, culprit, branch),
        severity="error" if is_certain else "warning",
        confidence="proven" if is_certain else "possible",
        wrong_advice=_WRONG_ADVICE,
    )


def _might_overlap(calls: tuple[Collective, ...]) -> bool:
    """Whether a real rank might go on to the call that its peer waits in: NCCL only queues work, unlike gloo."""
    mixes_backends = len({call.gpu is None for call in calls if call.amounts}) > 1
    return mixes_backends or any(call.is_async and not call.made_by for call in calls)


def _most_likely(sides: list[list[Collective]]) -> Collective:
    """A rank that is still training when another has moved on, or else the smallest party."""
    return max((side[0] for side in sides), key=lambda call: call.steps_done)


def _headline(stall: Stall, sides: list[list[Collective]]) -> str:
    one, other = sorted((sides[0][0], sides[-1][0]), key=lambda call: call.rank)
    if stall.absent is not None:
        return f"rank {one.rank} waits in `{one.name}` for rank {stall.absent}, which has finished without calling it"
    if stall.kind == "deadlock":
        return f"{collectives.ranks(call.rank for call in stall.calls)} wait for each other in different collectives"
    if _differ_in_size(stall) and one.amounts != other.amounts:
        sizes = (f"{collectives.amount(call)} on rank {call.rank}" for call in (one, other))
        return f"`{one.name}` is given {', but '.join(sizes)}"
    if one.name != other.name:
        return f"rank {one.rank} calls `{one.name}` while rank {other.rank} calls `{other.name}`"
    return f"{collectives.ranks(call.rank for call in stall.calls)} call `{one.name}` with arguments that do not match"


def _differ_in_size(stall: Stall) -> bool:
    """Whether the ranks are at the same call, and only its tensors differ."""
    names = {call.name for call in stall.calls}
    kinds = {(call.name, call.root, call.reduction, call.stack) for call in stall.calls}
    return stall.kind == "mismatch" and (len(kinds) == 1 or names == {"send", "recv"})


def _evidence(run: Run, stall: Stall, sides: list[list[Collective]]) -> Iterator[str]:
    for side in sorted(sides, key=lambda side: side[0].rank):
        call = side[0]
        group = f", in a group of {collectives.ranks(call.members)}" if stall.kind == "deadlock" else ""
        when = f", with {wording.counted(call.steps_done, 'backward pass', 'backward passes')} begun"
        who = collectives.ranks(call.rank for call in side)
        yield f"{who}: {collectives.what(call)}{group}{when if call.steps_done else ''}"
    for rank in run.ranks:
        if rank.number == stall.absent:
            last = rank.last_collective
            yield f"rank {rank.number}: " + (
                f"its last call was {collectives.what(last)}" if last else "no call at all"
            )
    for place, lengths in _uneven_loops(run).items():
        counts = wording.listed(f"{length:,} on rank {rank}" for rank, length in sorted(lengths.items()))
        yield f"the loop at {wording.at(place)} has unequal lengths: {counts}"


def _uneven_loops(run: Run) -> dict[Place, dict[int, int]]:
    """Those that hold collectives, each with its length on every rank. A loop and its loader count as one."""
    loops: dict[Place, dict[int, int]] = {}
    for process in run.processes:
        for loop in process.progress.loops if process.rank else ():
            loops.setdefault(loop.place, {})[process.rank.number if process.rank else 0] = loop.length
    uneven = {tuple(lengths.items()): place for place, lengths in loops.items() if len(set(lengths.values())) > 1}
    return {place: loops[place] for place in uneven.values()}


def _branch_on_rank(call: Collective, calls: tuple[Collective, ...]) -> Place | None:
    """An `if` on the rank that leads to this call, and not to the others."""
    for place in reversed(call.stack):
        if len(calls) > 1 and all(place in other.stack for other in calls):
            continue
        for block in reversed(syntax.enclosing(place.file, place.line)):
            if isinstance(block, (ast.FunctionDef, ast.AsyncFunctionDef)):
                break
            if isinstance(block, ast.If) and collectives.tests_rank(block):
                return syntax.place(place.file, block.lineno)
    return None


def _fixes(run: Run, stall: Stall, culprit: Collective, branch: Place | None) -> tuple[Fix, ...]:
    if _differ_in_size(stall) and culprit.made_by:
        return (Fix("build the same model on every rank, and run the same layers on each, in the same order"),)
    if _differ_in_size(stall):
        same = Fix("give the tensor the same size and dtype on every rank: exchange the sizes first, and pad")
        gathers = Fix("or let torch exchange the sizes", "dist.all_gather_object(parts, tensor.cpu())")
        return (same, gathers) if culprit.name == "all_gather" else (same,)
    if branch and culprit.made_by in ("DistributedDataParallel", "SyncBatchNorm"):
        text = f"only some ranks pass {wording.at(branch)}, and the wrapped model talks to all: call the bare one"
        return Fix(f"{text}, in eval mode", "model.module(inputs)"), Fix("or run that code on every rank")
    if branch:
        text = f"only some ranks pass {wording.at(branch)}, but all must take part: move the call out of that branch"
        return (Fix(text),)
    steps = {call.steps_done for call in stall.calls}
    steps |= {r.last_collective.steps_done for r in run.ranks if r.number == stall.absent and r.last_collective}
    if len(steps) > 1 or _uneven_loops(run):
        even = "give every rank the same number of batches, and let none skip a batch or leave the loop by itself"
        return (
            Fix(even, "DataLoader(dataset, batch_size, sampler=DistributedSampler(dataset))"),
            Fix("or, under DistributedDataParallel, let a rank that has finished stand by", "with model.join():"),
        )
    return (_SAME_CALLS,)
