from ...._core import wording
from ...._core.facts.machine_survey import COMPUTATIONS, Survey
from ...._core.findings import Finding
from ...._core.hardware.releases import dotted, has_kernels
from ..shared.machine_wording import gpu_name, quote, suitable_wheel, use_gpus
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    torch, capabilities = survey.trial.torch, survey.capabilities
    if torch is None or torch.cuda is None:
        return None
    lacking = {index for index, capability in capabilities.items() if not has_kernels(torch.architectures, capability)}
    failures = survey.failures(r"no kernel image|invalid device function|not compatible with devices with SM")
    lacking = lacking or {step.cuda_index for step in failures if step.cuda_index is not None}
    if not lacking:
        return None
    failures += [s for s in survey.failures(during=COMPUTATIONS) if s.cuda_index in lacking and s not in failures]
    names = {index: gpu.name for index, gpu in survey.visible()} | {d.cuda_index: d.name for d in survey.trial.devices}
    cards = wording.listed(dict.fromkeys(names[index] or "GPU" for index in sorted(lacking)))
    evidence = [f"{gpu_name(survey, i)} has compute capability {dotted(capabilities[i])}" for i in sorted(lacking)]
    evidence.append(f"the wheel was built for {', '.join(torch.architectures) or 'other cards'}")
    if survey.host.has_virtual_gpus:
        evidence.append("a virtual GPU runs any wheel, but the real card would not")
    served = [gpu for index, gpu in survey.visible() if index not in lacking]
    # A job on `cuda:0` is not harmed by an old second card, unless cuDNN refuses to start beside it.
    stops_every_job = 0 in lacking or any(step.cuda_index == 0 for step in failures)
    headline = f"torch {torch.version} has no kernels for the {cards}"
    wrong = "trusting `torch.cuda.is_available()`: it counts the cards, and does not try them"
    fixes = [suitable_wheel(survey), *use_gpus(survey, served, "or use only what this wheel serves")]
    return CAUSE.on_machine(headline, evidence + quote(failures), fixes, wrong, is_error=stops_every_job)
