from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import suitable_wheel
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    torch = survey.trial.torch
    if torch is None or torch.cuda or (torch.rocm and survey.is_for_other_gpus):
        return None
    headline = f"torch {torch.version} was built {'for AMD GPUs' if torch.rocm else 'without CUDA'}"
    evidence = [f"`torch.version.cuda` is None for the torch in {torch.folder}"]
    fixes = [suitable_wheel(survey)]
    if survey.host.system == "Darwin":
        evidence.append("there is no CUDA for macOS")
        fixes = [Fix("use Apple's GPU, or run CUDA jobs on another machine", 'device = torch.device("mps")')]
    elif survey.host.system == "Windows":
        evidence.append("on Windows a plain `pip install torch` gives this build")
    wrong = "installing the CUDA toolkit: it adds nothing to a torch that was built without CUDA"
    return CAUSE.on_machine(headline, evidence, fixes, wrong)
