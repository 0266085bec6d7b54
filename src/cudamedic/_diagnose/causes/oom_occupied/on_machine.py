from ...._core.facts.machine import Gpu
from ...._core.facts.machine_survey import COMPUTATIONS, Survey, is_too_full_to_try
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ...._core.wording import holders
from ..cause import Confidence
from ..shared.machine_wording import gpu_name, quote, use_gpus
from . import CAUSE

_NEARLY_FULL_SHARE = 0.9


def rule(survey: Survey) -> Finding | None:
    failures = survey.failures(r"out of memory|_ALLOC_FAILED", during=COMPUTATIONS)
    starved = {step.cuda_index for step in failures}
    full = {
        index: gpu for index, gpu in survey.visible() if _is_nearly_full(gpu) or (index in starved and gpu.held_bytes)
    }
    if not full:
        return None
    shares = [
        f"other processes hold {format_size(gpu.held_bytes or 0)} of the {format_size(gpu.capacity_bytes or 0)} on "
        f"{gpu_name(survey, index)}, which leaves {format_size(gpu.free_bytes or 0)}"
        for index, gpu in full.items()
    ]
    evidence = [line for share, gpu in zip(shares, full.values(), strict=True) for line in (share, *holders(gpu))][1:]
    evidence += quote(failures)
    if 0 not in full:
        evidence.append("a job that keeps to `cuda:0` is not affected, but `nn.DataParallel` uses every visible GPU")
    others = [gpu for gpu in survey.driver.gpus if gpu not in full.values()]
    roomy = [gpu for gpu in others if gpu.free_bytes and not _is_nearly_full(gpu)]
    best = sorted(roomy, key=lambda gpu: -(gpu.free_bytes or 0))[:1]
    text = "".join(f"run on GPU {gpu.nvml_index}, which has {format_size(gpu.free_bytes or 0)} free" for gpu in best)
    wait = Fix(
        "wait, or ask your scheduler for a GPU of your own; if a notebook of yours holds it, shut its kernel down"
    )
    wrong = "`torch.cuda.empty_cache()`: it frees only the calling process's own memory"
    fixes = [*use_gpus(survey, best, text), wait]
    confidence: Confidence = "proven" if survey.mask.order_is_certain else "likely"
    return CAUSE.on_machine(shares[0], evidence, fixes, wrong, is_error=0 in full, confidence=confidence)


def _is_nearly_full(gpu: Gpu) -> bool:
    if gpu.has_mig or not gpu.held_bytes or not gpu.capacity_bytes:
        return False
    return gpu.held_bytes > _NEARLY_FULL_SHARE * gpu.capacity_bytes or is_too_full_to_try(gpu)
