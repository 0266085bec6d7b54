import re

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE

_MESSAGE = re.compile(
    r"invalid device ordinal|Invalid device (id|argument)|device >= 0 && device < num_gpus|No CUDA GPUs are available"
    r"|Device index must not be|device_index >= 0 && device_index < num_gpus|Device index .* is out of (index )?range"
    r"|device_id cuda:\d+ is out of range"
)


def rule(run: Run) -> Finding | None:
    failure, process = run.failure, run.failed_process
    if failure is None or process is None or not _MESSAGE.search(failure.message):
        return None
    count, index, present = len(process.visible_gpus), failure.missing_gpu, len(run.machine.gpus)
    sees = {0: "no GPU", 1: "only `cuda:0`"}.get(count, f"{count} GPUs, `cuda:0` to `cuda:{count - 1}`")
    asks = "a GPU that is not there" if index is None else f"`cuda:{index}`"
    evidence = [f"the machine has {wording.counted(present, 'GPU')}, and numbers start at 0"]
    if process.mask is not None:
        pairs = [f"GPU {gpu} as `cuda:{i}`" for i, gpu in enumerate(process.visible_gpus)] or ["none of them"]
        evidence.append(f"CUDA_VISIBLE_DEVICES is {process.mask!r}, which shows {wording.listed(pairs)}")
    evidence += [*wording.circumstances(failure.context), wording.message(failure)]

    if not count:
        fix = Fix(f"set CUDA_VISIBLE_DEVICES to GPUs that exist (0 to {present - 1}), or leave it unset")
    elif process.mask is not None and index in process.visible_gpus:
        renamed = f"cuda:{process.visible_gpus.index(index)}"
        fix = Fix(f"the mask has renumbered GPU {index}: call it `{renamed}`", f'torch.device("{renamed}")')
    elif failure.place and "device_ids" in failure.place.source:
        fix = Fix("list only GPUs that exist, or leave `device_ids` out to use all", f"device_ids={list(range(count))}")
    elif count == 1:
        fix = Fix("use the one GPU that the job can see", 'torch.device("cuda:0")')
    else:
        fix = Fix(
            f"use an index below `torch.cuda.device_count()`, which is {count} here: the last is `cuda:{count - 1}`"
        )
    headline = f"the job asks for {asks}, but it can see {sees}"
    return Finding(CAUSE.id, headline, failure.place, failure.missing_gpu_origin, tuple(evidence), (fix,))
