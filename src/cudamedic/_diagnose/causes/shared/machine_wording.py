"""Evidence and fixes that several rules about this machine share."""

import re
import shlex
from collections.abc import Iterable, Sequence

from ...._core import wording
from ...._core.facts.machine import Gpu, Step
from ...._core.facts.machine_survey import Survey
from ...._core.findings import Fix
from .reinstall import wheel_fix

_MAX_CHARACTERS = 400
# What torch adds to every CUDA error.
_BOILERPLATE = re.compile(r" (?:Search for `cudaError|CUDA kernel errors might be|For debugging consider).*")
_ACTIVITIES = {"import": "`import torch`", "start": "starting CUDA"}
_OUTCOMES = {"raised": "raised", "crashed": "crashed:", "hung": "hung:"}


def activity(step: Step) -> str:
    if step.cuda_index is not None:
        return f"a {step.name} on `cuda:{step.cuda_index}`"
    return _ACTIVITIES.get(step.name, f"loading {step.name}")


def quote(failures: Iterable[Step]) -> list[str]:
    """A line of evidence for each failed step. A rule that quotes a step thereby claims to explain it."""
    messages = ((step, wording.clipped(_BOILERPLATE.sub("", step.message), _MAX_CHARACTERS)) for step in failures)
    return [f"{activity(step)} {_OUTCOMES[step.outcome]} {message}" for step, message in messages]


def gpu_name(survey: Survey, cuda_index: int) -> str:
    gpu = dict(survey.visible()).get(cuda_index)
    if gpu is None:
        return f"`cuda:{cuda_index}`"
    return f"GPU {gpu.nvml_index}" + (f" (`cuda:{cuda_index}`)" if gpu.nvml_index != cuda_index else "")


def assignment(survey: Survey, name: str, value: str | None) -> str:
    """The command that sets a variable, or unsets it, in a POSIX shell or in PowerShell."""
    if survey.host.system == "Windows":
        return f"$env:{name} = '{value.replace(chr(39), chr(39) * 2)}'" if value else f"Remove-Item Env:{name}"
    return f"export {name}={shlex.quote(value)}" if value else f"unset {name}"


def use_gpus(survey: Survey, gpus: Sequence[Gpu], text: str) -> list[Fix]:
    """Nothing if there are none, or if Slurm has chosen: the others then belong to other jobs."""
    if not gpus or "SLURM_JOB_ID" in survey.host.variables:
        return []
    is_mixed = len({gpu.name for gpu in survey.driver.gpus}) > 1  # CUDA's numbers may then not be nvidia-smi's
    mask = ",".join(gpu.uuid if is_mixed and gpu.uuid else str(gpu.nvml_index) for gpu in gpus)
    text += f"; the job then numbers {'them from' if len(gpus) > 1 else 'it'} `cuda:0`"
    if survey.host.system == "Windows":
        return [Fix(text, assignment(survey, "CUDA_VISIBLE_DEVICES", mask))]
    return [Fix(text, f"CUDA_VISIBLE_DEVICES={mask} python your_script.py")]


def suitable_wheel(survey: Survey) -> Fix:
    """A wheel for this driver and these cards, with the companions that must be replaced along with it."""
    torch = survey.trial.torch or survey.package("torch")
    capabilities = [*survey.capabilities.values()] or [gpu.capability for gpu in survey.driver.gpus if gpu.capability]
    return wheel_fix(
        capabilities,
        survey.driver.cuda,
        keep_torch=torch.version if torch else None,
        pip=survey.python.pip,
        companions=official_companions(survey),
        arm=survey.host.is_arm,
    )


def official_companions(survey: Survey) -> list[str]:
    return [name for name in ("torchvision", "torchaudio") if survey.package(name)]


def drop_from_library_path(survey: Survey, paths: Sequence[str]) -> Fix:
    kept = ":".join(folder.path for folder in survey.library_path if folder.path not in paths)
    text = f"take {wording.listed(paths)} off LD_LIBRARY_PATH, here and in the file that sets it (such as ~/.bashrc)"
    return Fix(text, assignment(survey, "LD_LIBRARY_PATH", kept))
