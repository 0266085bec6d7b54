import dataclasses

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ..shared.retained import SHARE_THAT_MATTERS
from ..shared.shortfall import Shortfall
from . import CAUSE

_MOSTLY_FREE = 0.9


def rule(run: Run) -> Finding | None:
    short = Shortfall.of(run)
    if short is None or not short.fact.others_bytes or short.needed_bytes > short.capacity_bytes:
        return None
    if short.inventory and short.fact.others_bytes < SHARE_THAT_MATTERS * short.capacity_bytes:
        return None
    room = {number: gpu.card.capacity_bytes - gpu.busy_bytes for number, gpu in enumerate(run.machine.gpus)}
    del room[short.number]
    free = [number for number, size in room.items() if size * _MOSTLY_FREE >= short.needed_bytes]
    free = free if run.real is None or run.real.may_choose_gpu else []
    others = "other processes" if short.gpu.busy_bytes else "the job's other processes"
    headline = (
        f"{others} hold {format_size(short.fact.others_bytes)} of the {format_size(short.capacity_bytes)} "
        f"on {short.name}, and the job needs {short.needs} there"
    )
    fits = "its need so far would fit" if short.inventory else "it would fit"
    evidence = [
        f"{fits} on the empty card; others leave {format_size(max(short.room_bytes, 0))}",
        *short.moment(),
    ]
    if free:
        sizes = wording.listed(f"GPU {number} ({format_size(room[number])})" for number in free)
        evidence.insert(1, f"free: {sizes}")
    finding = Finding(CAUSE.id, headline, short.fact.context.place, None, tuple(evidence), tuple(_fixes(short, free)))
    return finding if short.process.needs_are_complete else dataclasses.replace(finding, confidence="likely")


def _fixes(short: Shortfall, free: list[int]) -> list[Fix]:
    wait = Fix(
        f"{'or ' if free else ''}wait until GPU {short.number} is free, or ask your scheduler for a GPU of your own"
    )
    if not free:
        shrink = Fix(f"or shrink the job to fit in {format_size(short.room_bytes)}")
        return [wait, shrink] if short.room_bytes > 2 * short.gpu.card.context_bytes else [wait]
    uses_several = len(short.process.needs) > 1
    chosen = free if uses_several else free[:1]
    text = f"run on {'the free GPUs' if uses_several else f'GPU {chosen[0]}'}, by setting this for the one command"
    if uses_several and len(chosen) == 1:
        text += "; the job then has one GPU, `cuda:0`, which takes all the work"
    elif uses_several:
        text += f"; the job then sees them as `cuda:0` to `cuda:{len(chosen) - 1}`, and each takes a larger share"
    elif short.fact.cuda_index:
        text += f"; the job then sees it as `cuda:0`, so write that in place of `cuda:{short.fact.cuda_index}`"
    mask = ",".join(map(str, chosen))
    if own := wording.first_line((place.file for place in short.fact.context.stack), "CUDA_VISIBLE_DEVICES.+[=,]"):
        text = f"the script chooses its own GPUs at {wording.at(own)}: choose free ones there"
        return [Fix(text, f'os.environ["CUDA_VISIBLE_DEVICES"] = "{mask}"'), wait]
    return [Fix(text, f"CUDA_VISIBLE_DEVICES={mask}"), wait]
