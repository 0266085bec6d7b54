import re

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure, process = run.failure, run.failed_process
    if failure is None or process is None or "Attempting to deserialize object on" not in failure.message:
        return None
    named = re.search(r"CUDA device (\d+) but", failure.message)
    source = failure.place.source if failure.place else ""
    if "map_location" in source:  # the index is then the job's own choice
        return None
    sees = wording.counted(len(process.visible_gpus), "GPU") if process.visible_gpus else "no GPU"
    headline = f"the checkpoint was saved from {f'`cuda:{named[1]}`' if named else 'a GPU'}, and the job sees {sees}"
    evidence = ["`torch.load` puts each tensor back on the device that it was saved from"]
    if process.mask is not None:
        evidence.append(f"CUDA_VISIBLE_DEVICES is {process.mask!r}, and the GPUs that it leaves are numbered from 0")
    fix = Fix("load it to the CPU; `load_state_dict` then copies it to wherever the model is", 'map_location="cpu"')
    return Finding(CAUSE.id, headline, failure.place, None, tuple(evidence), (fix,))
