from ...._core import wording
from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ...._core.wording import holders
from ..cause import Confidence
from ..shared.machine_wording import gpu_name, quote, use_gpus
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    failures = survey.failures(r"busy or unavailable")
    # An MPS server holds an exclusive GPU and yet shares it, so a trial that passed overrules the mode.
    closed = {index: gpu for index, gpu in survey.visible() if gpu.is_closed and not survey.passed("kernel", index)}
    indices = sorted({*closed, *(step.cuda_index or 0 for step in failures)})
    if not indices:
        return None
    names = wording.listed(gpu_name(survey, index) for index in indices)
    evidence = []
    for index, gpu in closed.items():
        evidence += [f"{gpu_name(survey, index)} is in {gpu.compute_mode} mode", *holders(gpu)]
    refused = [gpu for index, gpu in survey.visible() if index in indices]
    others = [gpu for gpu in survey.driver.gpus if gpu not in refused and not gpu.error and not gpu.is_closed]
    fixes = [*use_gpus(survey, others[:1], "use another GPU"), Fix("wait, or ask your scheduler for a GPU of your own")]
    if closed:
        command = f"sudo nvidia-smi -i {','.join(str(gpu.nvml_index) for gpu in closed.values())} -c DEFAULT"
        fixes.append(Fix("if the machine is your own, let processes share the GPU", command, needs_root=True))
    headline = f"{names} will not accept another process"
    confidence: Confidence = "proven" if closed and failures else "likely"
    return CAUSE.on_machine(headline, evidence + quote(failures), fixes, is_error=0 in indices, confidence=confidence)
