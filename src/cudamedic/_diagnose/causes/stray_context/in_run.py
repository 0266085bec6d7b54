import re

from ...._core import wording
from ...._core.facts import GpuUse, Process
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ..shared.shortfall import Shortfall, needed_bytes
from . import CAUSE

# Code that names no GPU, and so gets the current one, or the one that a checkpoint names.
_NAMES_NO_GPU = re.compile(r"""\.cuda\(\s*(non_blocking=\w+)?\s*\)|torch\.cuda\.\w+Tensor|["']cuda["']|torch\.load\(""")


def rule(run: Run) -> Finding | None:
    if short := Shortfall.of(run):
        return _failure(short)
    if run.failure or run.assertion:
        return None
    return next((finding for process in run.processes if (finding := _hazard(process))), None)


def _home(uses: tuple[GpuUse, ...], stray: GpuUse) -> GpuUse | None:
    """The GPU on which the job does its work, if it does none on `stray`."""
    if stray.does_arithmetic:
        return None
    busiest = max(uses, key=lambda use: (use.does_arithmetic, use.peak_allocated_bytes))
    return busiest if busiest.does_arithmetic or busiest.peak_allocated_bytes > stray.peak_allocated_bytes else None


def _failure(short: Shortfall) -> Finding | None:
    home = _home(short.process.needs, short.need) if short.need and short.fact.others_bytes else None
    place = short.fact.context.place
    if home is None or (short.fact.cuda_index and not (place and _NAMES_NO_GPU.search(place.source))):
        return None
    evidence = (
        f"other processes hold {format_size(short.fact.others_bytes)} of its {format_size(short.capacity_bytes)}",
        *short.moment(),
        f"the job needs about {wording.roughly(needed_bytes(home))} on `cuda:{home.cuda_index}`, where it works",
    )
    headline = f"the job works on `cuda:{home.cuda_index}`, but this line uses {short.name}, which is full"
    fixes = _fixes(short.process, home, place.source if place else "")
    return Finding(CAUSE.id, headline, place, None, evidence, fixes)


def _hazard(process: Process) -> Finding | None:
    for stray in process.gpus:
        home, place = _home(process.gpus, stray), stray.first_use
        is_by_default = place and stray.peak_allocated_bytes and _NAMES_NO_GPU.search(place.source)
        if home and home.does_arithmetic and place and is_by_default:
            who = f"rank {process.rank.number}" if process.rank else "the job"
            headline = f"{who} works on `cuda:{home.cuda_index}`, but this line puts a tensor on GPU {stray.gpu}"
            evidence = (
                f"that takes {format_size(stray.peak_reserved_bytes + stray.context_bytes)} there, with a CUDA context",
                f"the job will fail at {wording.at(place)} whenever someone else has filled GPU {stray.gpu}",
            )
            fixes = _fixes(process, home, place.source)
            return Finding(CAUSE.id, headline, place, None, evidence, fixes, severity="warning")
    return None


def _fixes(process: Process, home: GpuUse, source: str) -> tuple[Fix, ...]:
    device = f"cuda:{home.cuda_index}"
    choice = 'int(os.environ["LOCAL_RANK"])' if process.rank else f'"{device}"'
    if "load(" in source:
        text = "`torch.load` restores tensors to the GPU that they were saved from: redirect it"
        first = Fix(text, 'map_location="cpu"')
    else:
        text = "code that names no GPU gets the current one: choose it once, before any other CUDA call"
        first = Fix(text, f"torch.cuda.set_device({choice})")
    mask = Fix(f"or hide the other GPUs, and write `cuda:0` in place of `{device}`", f"CUDA_VISIBLE_DEVICES={home.gpu}")
    return (first,) if process.rank else (first, mask)
