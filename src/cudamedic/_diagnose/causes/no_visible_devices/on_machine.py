from ...._core import wording
from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import assignment, quote
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    mask, gpus, host = survey.mask, survey.driver.gpus, survey.host
    failures = survey.failures(r"No CUDA GPUs are available|no CUDA-capable device")
    if survey.driver.state != "working" or survey.trial.devices or not (failures or mask.nvml_indices == ()):
        return None
    evidence: list[str] = []
    fixes = []
    if gpus and mask.text is not None and not mask.nvml_indices:
        headline = f"`CUDA_VISIBLE_DEVICES={mask.text}` hides every GPU"
        numbers = "numbered 0" if len(gpus) == 1 else f"numbered 0 to {len(gpus) - 1}"
        evidence += filter(None, [mask.flaw, f"this machine has {wording.counted(len(gpus), 'GPU')}, {numbers}"])
        text = "remove the mask, here and in the file that sets it (such as ~/.bashrc), or name GPUs that exist"
        fixes.append(Fix(text, assignment(survey, "CUDA_VISIBLE_DEVICES", None)))
        failures = failures or survey.failures(r"invalid literal", during=("import", "start"))  # a lone sign
    elif any(gpu.has_mig for gpu in gpus):
        headline = "the GPU is split by MIG, and CUDA finds no instance of it"
        fixes.append(Fix("put an instance's `MIG-` UUID in CUDA_VISIBLE_DEVICES; this lists them", "nvidia-smi -L"))
    elif any(gpu.is_lost or not gpu.error for gpu in gpus):
        return None  # nothing hides them, so CUDA has failed in some other way
    else:
        headline = "the driver works, but gives this process no GPU"
        text = "check that the card is seated and powered, and read the driver's log"
        fixes.append(Fix(text, "sudo dmesg | grep NVRM", needs_root=True))
        if host.is_container:
            fixes = [Fix("start the container with its GPUs", "docker run --gpus all ...")]
    if "SLURM_JOB_ID" in host.variables or (host.has_slurm and not gpus):
        fixes = [Fix("ask Slurm for a GPU, and leave CUDA_VISIBLE_DEVICES as Slurm sets it", "srun --gres=gpu:1 ...")]
    wrong = "reinstalling torch or the driver: they are not at fault"
    return CAUSE.on_machine(headline, [*evidence, *quote(failures)], fixes, wrong)
